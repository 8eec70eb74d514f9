"""The table formats, and their columns as inputs, labels and answers."""
