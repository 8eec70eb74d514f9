"""A service that starts blank in front of a language model, holds a goal, and learns."""
