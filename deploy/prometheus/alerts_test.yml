# promtool test rules deploy/prometheus/alerts_test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a hang alerts though its culprit changes, and a passing one does not
    interval: 1m
    input_series:
      - series: steplens_run_finding{run="a",kind="hang"}
        values: 1 stale
      - series: steplens_run_finding{run="a",kind="hang",subject="rank 2"}
        values: _ 1 1
      - series: steplens_run_finding{run="b",kind="hang"}
        values: 1 stale
    alert_rule_test:
      - eval_time: 1m
        alertname: RunHung
        exp_alerts:
          - exp_labels: {run: a, severity: critical}
            exp_annotations:
              summary: "Run a has stopped advancing. See steplens report."
      - {eval_time: 1m, alertname: RunCrashed}

  - name: a crash is not also a slowness
    interval: 1m
    input_series:
      - series: steplens_run_finding{run="a",kind="crash"}
        values: 1x10
    alert_rule_test:
      - eval_time: 1m
        alertname: RunCrashed
        exp_alerts:
          - exp_labels: {run: a, severity: critical}
            exp_annotations:
              summary: "A process of run a crashed. See steplens report."
      - {eval_time: 9m, alertname: RunLosingTime}

  - name: slowness must last
    interval: 1m
    input_series:
      - series: steplens_run_finding{run="a",kind="straggler",subject="rank 5"}
        values: 1x10
      - series: steplens_run_finding{run="b",kind="pauses"}
        values: 1x3 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: RunLosingTime}
      - eval_time: 5m
        alertname: RunLosingTime
        exp_alerts:
          - exp_labels: {run: a, kind: straggler, subject: rank 5, severity: warning}
            exp_annotations:
              summary: "Run a has a finding: straggler (rank 5). See steplens report."

  - name: the server is down
    interval: 1m
    input_series:
      - series: up{job="steplens",instance="h"}
        values: 1 0 0 0
      - series: up{job="other",instance="h"}
        values: 0x3
    alert_rule_test:
      - {eval_time: 2m, alertname: SteplensDown}
      - eval_time: 3m
        alertname: SteplensDown
        exp_alerts:
          - exp_labels: {job: steplens, instance: h, severity: critical}
            exp_annotations:
              summary: "steplens at h does not answer, so no run is being watched."

  - name: refusals go on, or happen once
    interval: 1m
    input_series:
      - series: steplens_otlp_refused_requests_total{cause="token"}
        values: 0+5x20
      - series: steplens_otlp_refused_requests_total{cause="malformed"}
        values: 0 1x20
    alert_rule_test:
      - eval_time: 12m
        alertname: SteplensRefusingTelemetry
        exp_alerts:
          - exp_labels: {cause: token, severity: warning}
            exp_annotations:
              summary: "steplens keeps refusing OTLP requests: token. Its log names the senders."

  - name: runs are not watched
    interval: 1m
    input_series:
      - series: steplens_analysis_failures_total{instance="failing"}
        values: 0+1x30
      - series: steplens_unwatched_runs{instance="full"}
        values: 3x30
      - series: steplens_analysis_timestamp_seconds{instance="late"}
        values: 0x30
      - series: steplens_analysis_timestamp_seconds{instance="well"}
        values: 0+60x30
      - series: steplens_unwatched_runs{instance="well"}
        values: 0x30
    alert_rule_test:
      - eval_time: 25m
        alertname: SteplensNotWatchingRuns
        exp_alerts:
          - exp_labels: {instance: failing, severity: warning}
            exp_annotations:
              summary: "Some live runs have no findings, or old ones, since their analysis fails, lags or is past the limit."
          - exp_labels: {instance: full, severity: warning}
            exp_annotations:
              summary: "Some live runs have no findings, or old ones, since their analysis fails, lags or is past the limit."
          - exp_labels: {instance: late, severity: warning}
            exp_annotations:
              summary: "Some live runs have no findings, or old ones, since their analysis fails, lags or is past the limit."

  - name: an outage alerts, and a back end that takes no metrics does not
    interval: 1m
    input_series:
      - series: steplens_forward_failures_total{signal="traces"}
        values: 0+2x10
      - series: steplens_forward_waiting_records{signal="traces"}
        values: 0+900x10
      - series: steplens_forward_records_total{signal="traces",outcome="dropped"}
        values: 0x8 50 90
      - series: steplens_forward_failures_total{signal="metrics"}
        values: 0+6x10
      - series: steplens_forward_waiting_records{signal="metrics"}
        values: 0x10
      - series: steplens_forward_records_total{signal="metrics",outcome="refused"}
        values: 0+60x10
    alert_rule_test:
      - eval_time: 7m
        alertname: SteplensForwardingFails
        exp_alerts:
          - exp_labels: {signal: traces, severity: warning}
            exp_annotations:
              summary: "The back end of --forward is not taking traces, which wait in memory."
      - {eval_time: 7m, alertname: SteplensForwardingDrops}
      - eval_time: 10m
        alertname: SteplensForwardingDrops
        exp_alerts:
          - exp_labels: {signal: traces, outcome: dropped, severity: warning}
            exp_annotations:
              summary: "The queue of --forward is full, and has dropped traces."

  - name: a finding is lost
    interval: 1m
    input_series:
      - series: steplens_webhook_findings_total{outcome="lost"}
        values: 0 0 1
      - series: steplens_webhook_findings_total{outcome="posted"}
        values: 0 1 2
    alert_rule_test:
      - {eval_time: 1m, alertname: SteplensWebhookLost}
      - eval_time: 2m
        alertname: SteplensWebhookLost
        exp_alerts:
          - exp_labels: {outcome: lost, severity: warning}
            exp_annotations:
              summary: "A finding could not be posted to the webhook. The server's log has it."

  - name: the metrics of jobs are past the limit
    interval: 1m
    input_series:
      - series: steplens_job_dropped_points_total{cause="limit"}
        values: 0+9x20
      - series: steplens_job_dropped_points_total{cause="invalid"}
        values: 4x20
    alert_rule_test:
      - eval_time: 20m
        alertname: SteplensHidingJobMetrics
        exp_alerts:
          - exp_labels: {cause: limit, severity: info}
            exp_annotations:
              summary: "Some metrics of jobs are stored but left out of /metrics: limit."
