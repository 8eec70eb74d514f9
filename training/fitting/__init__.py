"""The stages of a fit, from its config to a published bundle and its summary."""
