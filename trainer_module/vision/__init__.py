"""What the tasks on images and image sequences share."""
