"""The HTTP service: it scores an input, answers or defers, and accounts for the cost."""
