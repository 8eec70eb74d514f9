"""Learning from a service's cases: the command `deferral learn`, and the process behind `serve --learn`."""
