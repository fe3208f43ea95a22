# `headrace init --example taxi` in this folder writes trips.csv.
name: fare
data:
  path: trips.csv
  label: fare
  ignore: [tips, big_tipper]
task:
  type: quantile_task.py:QuantileTask
  quantile: 0.9
gate:
  floors: {coverage: 0.85}
