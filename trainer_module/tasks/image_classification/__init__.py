"""Image classification and regression: predicts one class or one number for each image."""
