# Predicts steering from camera frames: a Donkey Car tub, or folders of predictors_and_targets.npz.
name: driving
data:
  path: tubs
  cuts: [-0.15, 0.15]        # leave out cuts and classes to predict the angle itself
  classes: [left, straight, right]
task:
  type: image_classification
  size: [60, 80]
  equalize: true
  pooling: flatten           # steering depends on where things are
  least_area: 0.9
train:
  epochs: 30
