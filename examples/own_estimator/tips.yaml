# `headrace init --example taxi` in this folder writes trips.csv.
name: tips
data:
  path: trips.csv
  label: big_tipper
  ignore: [tips]
task:
  type: estimator
  estimator: mine.py:make
