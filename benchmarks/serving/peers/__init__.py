"""The same bundle behind other servers. Each runs in an environment of its own, with this tree on its path."""
