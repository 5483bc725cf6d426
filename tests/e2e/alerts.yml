# For `promtool test rules`: each alert fires on an ailing node, and none on a sound one.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'hutch_healthy{instance="ill"}', values: 0x20}
      - {series: 'hutch_healthy{instance="well"}', values: 1x20}
      - {series: 'hutch_refusals_total{instance="ill",reason="busy"}', values: 0+9x20}
      - {series: 'hutch_refusals_total{instance="well",reason="unauthorized"}', values: 0+9x20}
      - {series: 'hutch_run_wait_seconds_bucket{instance="ill",le="10"}', values: 0x20}
      - {series: 'hutch_run_wait_seconds_bucket{instance="ill",le="+Inf"}', values: 0+9x20}
      - {series: 'hutch_builder_restarts_total{instance="ill"}', values: 0x10 1x9}
      - {series: 'hutch_builder_restarts_total{instance="well"}', values: 3x20}
      - {series: 'hutch_event_loop_lag_seconds_bucket{instance="ill",le="0.5"}', values: 0x20}
      - {series: 'hutch_event_loop_lag_seconds_bucket{instance="ill",le="+Inf"}', values: 0+9x20}
      - {series: 'hutch_sandboxes{instance="ill",state="running"}', values: 50x20}
      - {series: 'hutch_sandboxes{instance="ill",state="paused"}', values: 45x20}
      - {series: 'hutch_max_sandboxes{instance="ill"}', values: 100x20}
      - {series: 'process_open_fds{instance="ill",job="hutch"}', values: 900x20}
      - {series: 'process_max_fds{instance="ill",job="hutch"}', values: 1024x20}
      - {series: 'hutch_data_free_bytes{instance="ill"}', values: 1000000000x20}
      - {series: 'hutch_data_free_bytes{instance="well"}', values: 9000000000x20}
      - {series: 'hutch_log_lines_dropped_total{instance="ill"}', values: 0+9x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{instance="ill"}', value: 9}
