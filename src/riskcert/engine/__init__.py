"""Networks and the loops that train them. Uses torch, and states no guarantee."""
