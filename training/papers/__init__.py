"""The experiments of python -m training.reproduce. Each takes a grid, prints its tables and may draw a figure."""
