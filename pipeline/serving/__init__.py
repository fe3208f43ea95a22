"""Makes predictions with a version: for files in `batch`, and for requests in `server`."""
