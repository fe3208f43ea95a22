"""The TFX side of Headrace: config, data, components, gate, registry and command line."""

import trainer_module  # noqa: F401  It selects Keras 3, which must precede any import of TFX.
