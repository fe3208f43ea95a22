select
  placed, listed, paid, returned, postcode, customer_since,
  -- The frame ends before the order itself, so no row sees its future.
  count(*) over (
    partition by customer_id order by placed
    range between unbounded preceding and '1 second' preceding
  ) as earlier_orders
from orders join customers using (customer_id)
