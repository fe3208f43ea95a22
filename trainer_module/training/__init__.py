"""The loop and what it owns: devices, data order, steps, validation, checkpoints and logs."""
