# Predicts a robot's next frames, at RoboNet's published size. It needs a GPU or TPU.
name: robonet
data:
  path: robonet
task:
  type: video_prediction
  context: 2
  horizon: 13
  widths: [128, 256]
  kernels: 10
  sampling_k: 4000
train:
  steps: 300000
  batch_size: 16
  learning_rate: 0.001
  validate_every: 2000
  validation_batches: 50
  steps_per_loop: 20
