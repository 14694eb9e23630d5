# prometheus --config.file=deploy/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: steplens
    # The jobs' own metrics come with their job and instance labels.
    honor_labels: true
    static_configs:
      - targets: [127.0.0.1:16686]
    # If the server has a token, this is STEPLENS_TOKEN, since the write token cannot read:
    # authorization:
    #   credentials_file: /etc/prometheus/steplens-token
