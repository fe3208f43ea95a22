"""The next frames of a video, from its first ones and a robot's actions."""
