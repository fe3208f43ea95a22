# Land cover from satellite series, sized for a laptop.
name: land_cover
data:
  path: tiles
task:
  type: segmentation
train:
  steps: 600
