"""One class or one number for each image."""
