"""Image embedding: learns a unit vector for each image, without labels."""
