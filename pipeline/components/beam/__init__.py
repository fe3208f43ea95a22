"""Runs the Beam pipelines of the data stages: in this process, on Dask or on a Beam runner."""
