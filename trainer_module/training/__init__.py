"""The training loop, with its devices, data order, validation, checkpoints and logs."""
