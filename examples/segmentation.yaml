# Maps land cover from series of satellite images. The model is small enough for a laptop.
name: land_cover
data:
  path: tiles
task:
  type: segmentation
train:
  steps: 600
