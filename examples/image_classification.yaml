# Photos in a folder for each class. Needs: pip install "headrace[pretrained]"
name: photos
data:
  path: photos
task:
  type: image_classification
  size: 224
  pretrained: timm/resnet18.a1_in1k
  freeze_backbone: true      # with thousands of photos or a GPU, leave this out
train:
  epochs: 8
  learning_rate: 0.01
