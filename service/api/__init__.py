"""The HTTP routes and their schemas. They translate; the logic is a level up."""
