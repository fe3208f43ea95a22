"""Importers of images and image sequences, from the layouts that people have them in."""
