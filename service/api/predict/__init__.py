"""The routes that take a model's inputs, and the reading of their bodies."""
