"""The stages of the pipeline. Only `tfx_layer` and `dag` know how TFX calls them."""
