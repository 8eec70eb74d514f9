"""The steps from a classifier's logits to a calibrated gain."""
