"""Training the classifier: recipes, the loop, and what it takes to run at scale."""
