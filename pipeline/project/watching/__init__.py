"""`watch`: monitors and retrains in rounds, until it is stopped."""
