# Will a Chicago taxi rider tip more than 20%? The data is the City of Chicago's, as TFX ships it.
name: taxi
data:
  path: trips.csv
  label: big_tipper
  ignore: [tips]             # it gives the label away
validation:
  schema: taxi_schema.pbtxt  # leave this out to have the schema inferred
gate:
  floors: {auc: 0.9}
  slices: [payment_type]
