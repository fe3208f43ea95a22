"""Object stores, worked on through a local mirror."""
