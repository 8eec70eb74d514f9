"""The service's side of --learn: what it needs at the start, and the lease and schedule of its rounds."""
