# Classifies photos that are sorted into a folder for each class.
name: photos
data:
  path: photos
task:
  type: image_classification
  pretrained: facebook/dinov2-small
  freeze_backbone: true      # with thousands of photos and a GPU, leave this out
  size: 224
