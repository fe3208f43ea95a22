# A robot's next eight frames, sized for a laptop.
name: robots
data:
  path: robots
task:
  type: video_prediction
train:
  steps: 400
