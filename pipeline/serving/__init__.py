"""The embedded server, with TF Serving's REST API."""
