groups:
  - name: steplens-runs
    rules:
      # A finding must last, since one can come and go while a run's spans are half there.
      # Hangs and crashes leave out the subject, which moves as the ranks' last words arrive.
      - alert: RunHung
        expr: max by (run) (steplens_run_finding{kind="hang"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Run {{ $labels.run }} has stopped advancing. See steplens report.
      - alert: RunCrashed
        expr: max by (run) (steplens_run_finding{kind="crash"})
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: A process of run {{ $labels.run }} crashed. See steplens report.
      - alert: RunLosingTime
        expr: max by (run, kind, subject) (steplens_run_finding{kind!~"hang|crash"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Run {{ $labels.run }} has a finding: {{ $labels.kind }}{{ with $labels.subject }} ({{ . }}){{ end }}. See steplens report.'

  - name: steplens-server
    rules:
      - alert: SteplensDown
        expr: up{job="steplens"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: steplens at {{ $labels.instance }} does not answer, so no run is being watched.
      - alert: SteplensRefusingTelemetry
        expr: rate(steplens_otlp_refused_requests_total{cause!="route"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'steplens keeps refusing OTLP requests: {{ $labels.cause }}. Its log names the senders.'
      - alert: SteplensNotWatchingRuns
        expr: >-
          max by (instance) (rate(steplens_analysis_failures_total[5m]) > 0)
          or max by (instance) (steplens_unwatched_runs > 0)
          or max by (instance) (time() - steplens_analysis_timestamp_seconds > 600)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Some live runs have no findings, or old ones, since their analysis fails, lags or is past the limit.
      - alert: SteplensForwardingFails
        expr: rate(steplens_forward_failures_total[5m]) > 0 and steplens_forward_waiting_records > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The back end of --forward is not taking {{ $labels.signal }}, which wait in memory.
      - alert: SteplensForwardingDrops
        expr: increase(steplens_forward_records_total{outcome="dropped"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The queue of --forward is full, and has dropped {{ $labels.signal }}.
      - alert: SteplensWebhookLost
        expr: increase(steplens_webhook_findings_total{outcome="lost"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A finding could not be posted to the webhook. The server's log has it.
      - alert: SteplensHidingJobMetrics
        expr: rate(steplens_job_dropped_points_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: 'Some metrics of jobs are stored but left out of /metrics: {{ $labels.cause }}.'
