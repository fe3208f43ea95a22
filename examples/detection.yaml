# VOC, COCO or Object Detection API records. These settings suit slides of 640 x 480 pixels.
name: cells
data:
  path: cells
task:
  type: detection
  size: [240, 320]
  flip: both                 # a slide has no top
train:
  epochs: 30
gate:
  floors: {map_50: 0.7}
