"""A class for each pixel of a tile, from its series of images."""
