"""The metrics, drift, logs and traces that operators watch."""
