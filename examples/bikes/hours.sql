-- Some hours are missing, so earlier values are found by joining on the time, not by counting rows.
with hours as (select dteday + to_hours(hr) as hour, * from 'hour.csv')
select
  now.hour, now.workingday, now.holiday, now.weathersit, now.temp, now.hum, now.cnt,
  week_1.cnt as one_week_before,
  week_2.cnt as two_weeks_before,
  week_1.cnt as last_week  -- The model never sees gate.baseline's column, so this is a copy.
from hours as now
left join hours as week_1 on week_1.hour = now.hour - interval 7 day
left join hours as week_2 on week_2.hour = now.hour - interval 14 day
