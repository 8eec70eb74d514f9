"""How a fit chooses its classifier when it is told of none: it fits a few candidates, and keeps the cheapest system."""
