"""The fit of each expert's channel, P(answer | truth, input), from its past answers."""
