# Forecasts hourly bike rentals a week ahead. The gate also compares the model with a naive
# forecast: the same hour of last week.
# Put hour.csv, from UCI's bike sharing data (Fanaee-T and Gama), beside this file.
name: bikes
data:
  query: hours.sql
  label: cnt
  split: {time: hour, eval: 14d, test: 28d}
task:
  objective: poisson
gate:
  baseline: last_week
  metric: rmse
  slices: [workingday]
