"""The model registry: numbered versions, how they are pushed and rolled back, their lineage."""
