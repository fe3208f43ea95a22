# With JPEG files in photos/train/<class>/ and photos/test/<class>/:
#   python train_photos.py
#   headrace submit photos.yaml photos.onnx
name: photos
data:
  files: {train: photos/train, test: photos/test}
task: image_classification
signature:
  pixels: 0..1
