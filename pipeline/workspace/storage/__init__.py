"""Files: their digests and leases, and object stores through a local mirror."""
