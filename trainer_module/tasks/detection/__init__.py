"""Object detection: predicts a box and a class for each object in an image."""
