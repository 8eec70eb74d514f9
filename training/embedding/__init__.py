"""A network's embeddings for the rows of a data set, and the quickest way to compute them."""
