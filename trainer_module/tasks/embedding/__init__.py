"""A unit vector for each image, learned without labels."""
