"""The seam between models and certificates. Arrays cross it, and torch stays on its far side.

Start with `classifier`, which has the types, and then `kinds`, which lists the models. Only `network` and
`module` load torch.
"""
