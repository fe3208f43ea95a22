# Finds cells on microscope slides of 640 x 480 pixels.
# The folder may hold VOC, COCO or Object Detection API records.
name: cells
data:
  path: cells
task:
  type: detection
  pretrained: timm/resnet18.a1_in1k
  freeze_backbone: true
  size: [240, 320]
  flip: both                 # a slide looks as real upside down
gate:
  floors: {map_50: 0.7}
