"""The stages of the pipeline, and the runners that start them.

Start with `stage` and `cached_stage`, which say what a stage is. `dag` connects the stages, and
`tfx_layer` wraps each in a TFX component.
"""
