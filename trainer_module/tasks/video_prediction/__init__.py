"""Video prediction: predicts the next frames from the first ones and a robot's actions."""
