# Vectors for a folder of images, learned without labels. Class folders only serve to score them.
name: vectors
data:
  path: photos
task:
  type: embedding
  size: 64
train:
  epochs: 100
