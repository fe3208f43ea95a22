# In this folder:
#   headrace init --example taxi          writes trips.csv
#   python train_fares.py                 writes fares.onnx, train.csv and test.csv
#   headrace submit fares.yaml fares.onnx
name: fares
data:
  files: {train: train.csv, test: test.csv}
  label: fare
gate:
  metric: mae
