"""A module as a function of one flat vector, and as a classifier that sees each row alone.

Start with `network.Network`, then `scoring.WeightedNetwork`.
"""
