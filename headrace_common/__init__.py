"""What the pipeline and the trainer both need: errors, atomic writes, paths and progress."""
