"""Processes and sockets: the supervisor, and each worker with its components and its upkeep."""
