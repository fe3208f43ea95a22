"""`init --from-tfx`: reads an existing TFX project, and works out its config."""
