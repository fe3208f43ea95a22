# Maps crops from series of satellite images, at MTLCC's published size. It needs a GPU or TPU.
name: crops
data:
  path: mtlcc
  years: ["2016", "2017"]
task:
  type: segmentation
  width: 256
  dates: 30
  crop: 24
train:
  epochs: 60
  batch_size: 32
  learning_rate: 0.001
  validate_every: 2000
  steps_per_loop: 20
  precision: mixed_bfloat16
