"""What surrounds `run_fn` on the pipeline side: its folder, its first weights, its workers."""
