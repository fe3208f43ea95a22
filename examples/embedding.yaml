# Makes a vector for each image in a folder, without labels.
# If the images are in a folder for each class, the classes are used only to score the vectors.
name: vectors
data:
  path: photos
task:
  type: embedding
  pretrained: facebook/dinov2-small
  freeze_backbone: true
  size: 224
