"""Whether a bundle pays: its figures on held-out rows, a verdict, and their text and HTML forms."""
