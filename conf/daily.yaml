# For the DAGs in jobs/airflow_dags.py, whose run id is the day. Put in your own tables.
label: minutes
prediction: predicted_minutes
group_by: [region]
keep: [order_id, region]

inputs:
  calibration:              # a rolling window that ends before the run's day
    table: shop.deliveries
    where: "day >= date_sub(to_date(:run_id), 28) AND day < to_date(:run_id)"
  scoring: {table: shop.orders, where: "day = to_date(:run_id)"}
  labels: {table: shop.deliveries, key: [order_id]}     # matched to the intervals as issued
output: {database: analytics, prefix: eta_}
