"""The checks that every request passes before its route: its key, the size of its body, and its query."""
