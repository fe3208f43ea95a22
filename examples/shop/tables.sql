create table customers as
select
  n as customer_id,
  lpad((n * 37 % 40 * 2400)::text, 5, '0') as postcode,
  date '2023-01-01' + n % 700 as customer_since
from generate_series(1, 800) as n;

create table orders as
select
  customer_id, placed, listed,
  round(listed * share, 2) as paid,
  random() < 0.9 - 0.85 * share * share as returned
from (
  select
    1 + floor(random() * 800)::int as customer_id,
    timestamptz '2025-01-01 00:00Z' + n * interval '1 hour' as placed,
    round((10 + 200 * random())::numeric, 2) as listed,
    (0.3 + 0.7 * random())::numeric as share
  from generate_series(1, 6000) as n
) as drawn;
