select
  placed, listed, paid, returned, postcode, customer_since,
  -- The window ends before the order itself, so that no row uses later data.
  count(*) over (
    partition by customer_id order by placed
    range between unbounded preceding and '1 second' preceding
  ) as earlier_orders
from orders join customers using (customer_id)
