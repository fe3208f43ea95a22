name: orders
data:
  path: orders
  label: returned
  ignore: [placed]
  split: {time: placed, eval: 1d, test: 2d}
  window: 7d
task:
  learners: [trees]
monitor:
  id: order_id
  labels: orders
