"""Segmentation: predicts a class for each pixel of a tile, from one image or a series."""
