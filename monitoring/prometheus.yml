# An example for Prometheus. Relative paths are taken from this file's folder.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  # One job for each site. The rules expect its name to start with "laneyard".
  - job_name: laneyard
    scheme: https
    authorization:
      # laneyard tokens create prometheus --role viewer --rights audit
      credentials_file: laneyard.token
    tls_config:
      # A copy of ca.pem from a director's data folder. Leave it out for a site certificate.
      ca_file: laneyard-ca.pem
    static_configs:
      # Every director, by a name that is in its certificate. Only the leader has metrics.
      - targets: ["director.example:7443"]
