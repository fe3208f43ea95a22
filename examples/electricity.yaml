# Predicts whether the price of electricity rises, on data whose patterns drift.
# elec.csv is the data of Harries (1999). It has a row for each half-hour and no dates, so the query
# numbers the rows, and a week is 336 of them. Replay weeks 101 to 112 with:
#   headrace backtest electricity.yaml --periods 12 --every 336
name: electricity
data:
  query: select *, row_number() over () - 1 as step from 'elec.csv' limit 112 * 336
  label: class
  ignore: [step]
  split: {time: step, eval: 336, test: 336}
  window: 2688
