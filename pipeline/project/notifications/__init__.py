"""Tells each outcome once, through the webhook."""
