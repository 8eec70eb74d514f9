"""What a fit with no modelling flags costs when it is served, beside what a user would pick instead."""
