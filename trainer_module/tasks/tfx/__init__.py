"""The task of an existing TFX module: its `preprocessing_fn`, `run_fn` and `tuner_fn`."""
