"""The embedded server, with TF Serving's REST and gRPC APIs."""
