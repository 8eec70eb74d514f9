"""How --fast makes a fitted model quicker, while it stays within half a point of accuracy."""
