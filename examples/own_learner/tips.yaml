# `headrace init --example taxi` in this folder writes trips.csv.
name: tips
data:
  path: trips.csv
  label: big_tipper
  ignore: [tips]
task:
  learners: [trees, network, linear.py:LinearLearner]
  learner_settings:
    linear: {penalty: 1.0}
