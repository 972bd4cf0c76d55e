"""Fixed and pretrained features of images, which learn nothing from the data.

Start with `features.choose_features`.
"""
