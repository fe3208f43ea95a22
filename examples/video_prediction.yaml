# Predicts the next eight frames of a robot's camera. The model is small enough for a laptop.
name: robots
data:
  path: robots
task:
  type: video_prediction
