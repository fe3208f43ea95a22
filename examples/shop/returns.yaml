# Which orders will be returned? Run tables.sql in PostgreSQL to create made-up data for this.
name: returns
data:
  database: ${SHOP_DATABASE:-postgresql://localhost/shop}
  query: orders.sql
  label: returned
  ignore: [customer_since]
  split: {time: placed, eval: 30d, test: 30d}
task:
  derive:
    share_paid: paid / listed
    days_a_customer: placed - customer_since
    is_new: days_a_customer < 400
    region: prefix(postcode, 1)
gate:
  slices: [is_new]
