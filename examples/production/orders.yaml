name: orders
data:
  path: orders
  label: returned
  ignore: [placed]
  split: {time: placed, eval: 1d, test: 2d}
  window: 7d
task:
  learners: [trees]
push:
  trial: shadow
monitor:
  id: order_id
  labels: orders
