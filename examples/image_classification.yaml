# Classifies photos that are sorted into a folder for each class.
# The pretrained backbone needs: pip install "headrace[pretrained]"
name: photos
data:
  path: photos
task:
  type: image_classification
  size: 168
  pretrained: facebook/dinov2-small
  freeze_backbone: true      # with thousands of photos or a GPU, leave this out
train:
  epochs: 5
  warmup_steps: 5
