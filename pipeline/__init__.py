"""The TFX side of Headrace: config, data, components, gate, registry and command line."""
