# Vectors for a folder of images, learned without labels. Class folders only serve to score them.
name: vectors
data:
  path: photos
task:
  type: embedding
  size: 64
  blocks: 0                  # these four suit some hundreds of photos in which colour matters;
  temperature: 0.2           # the defaults are the published recipe
  jitter: 0.1
  grey: 0
train:
  epochs: 100
