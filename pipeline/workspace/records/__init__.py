"""What Headrace stores in a root and in a version, as typed records."""
