"""The pipeline's side of a training: its folder, initial weights, workers and tuning."""
