# Alerts for Hutch. Name this file under `rule_files` in prometheus.yml, and the scrape job `hutch`.
groups:
  - name: hutch
    rules:
      - alert: HutchDown
        expr: up{job="hutch"} == 0 or hutch_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot run code. See its log, and `hutch doctor`."

      - alert: HutchRefusesWork
        expr: sum by (instance) (rate(hutch_refusals_total{reason="busy"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is overloaded. Add a node, or give keys quotas."

      - alert: HutchRunsWait
        expr: >
          histogram_quantile(0.95,
            sum by (instance, le) (rate(hutch_run_wait_seconds_bucket[5m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs on {{ $labels.instance }} wait over 5 s. Raise concurrency, or add a node."

      - alert: HutchPartsFail
        expr: >
          increase(hutch_builder_restarts_total[15m]) > 0
          or increase(hutch_template_failures_total[15m]) > 2
          or increase(hutch_sandbox_failures_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "Builders, templates or sandboxes of {{ $labels.instance }} fail. See its log."

      - alert: HutchLoopStalls
        expr: >
          histogram_quantile(0.99,
            sum by (instance, le) (rate(hutch_event_loop_lag_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} stalls. It is short of CPU, or gets very large bodies."

      - alert: HutchSandboxesRunOut
        expr: sum without (state) (hutch_sandboxes) > 0.9 * hutch_max_sandboxes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near sandboxes.max_count."

      - alert: HutchDescriptorsRunOut
        expr: process_open_fds{job="hutch"} > 0.8 * process_max_fds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on open files. Raise LimitNOFILE."

      - alert: HutchDiskFills
        expr: hutch_data_free_bytes < 2 * 2^30
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The data folder of {{ $labels.instance }} has under 2 GiB left."

      - alert: HutchLosesLogLines
        expr: increase(hutch_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Whatever reads the log of {{ $labels.instance }} does not keep up."
