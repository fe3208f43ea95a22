# Learns a vector for each image in a folder, without labels.
# If the images are in a folder for each class, the classes are used only to score the vectors.
name: vectors
data:
  path: photos
task:
  type: embedding
  size: 64
  blocks: 0                  # these four settings suit a few hundred photos in which colour matters;
  temperature: 0.2           # the defaults are those of the published method
  jitter: 0.1
  grey: 0
train:
  epochs: 100
