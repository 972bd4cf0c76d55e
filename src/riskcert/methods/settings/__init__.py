"""The frozen values that a user hands to `fit`. They never import torch, so `--help` is quick.

Start with `base.Method`, which lists what a method declares.
"""
