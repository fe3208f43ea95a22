"""What a version was made from, and how two runs differ. No TensorFlow here."""
