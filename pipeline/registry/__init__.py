"""The serving folder: numbered versions, of which the highest is live."""
