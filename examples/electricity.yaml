# A relation that drifts. elec.csv is the electricity data of Harries (1999): half-hours in order,
# with no dates, so a week is 336 of them. Replay weeks 101 to 112 with:
#   headrace backtest electricity.yaml --periods 12 --every 336
name: electricity
data:
  query: select *, row_number() over () - 1 as step from 'elec.csv' limit 112 * 336
  label: class
  ignore: [step]
  split: {time: step, eval: 336, test: 336}
  window: 2688
