# For `promtool test rules`. Each alert is shown silent and firing, beside series that must not
# fire it.
rule_files:
  - alerts.yml
evaluation_interval: 1m
tests:
  - name: a standby and a failover are no outage, and another site's leader is no help
    interval: 1m
    input_series:
      - series: 'up{job="laneyard", instance="a"}'
        values: 1x4 0x20
      - series: 'up{job="laneyard", instance="b"}'
        values: 0x5 1x4 0x4 1x9
      - series: 'up{job="laneyard-west", instance="a"}'
        values: 1x30
      - series: 'up{job="other", instance="a"}'
        values: 0x30
    alert_rule_test:
      - {alertname: LaneyardNoLeader, eval_time: 4m, exp_alerts: []}
      - {alertname: LaneyardNoLeader, eval_time: 6m, exp_alerts: []}
      - {alertname: LaneyardNoLeader, eval_time: 9m, exp_alerts: []}
      - {alertname: LaneyardNoLeader, eval_time: 12m, exp_alerts: []}
      - alertname: LaneyardNoLeader
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, job: laneyard}
            exp_annotations:
              summary: "No director of laneyard can be scraped"
      - {alertname: LaneyardNoLeader, eval_time: 16m, exp_alerts: []}

  - name: a full disk
    interval: 1m
    input_series:
      - series: 'laneyard_writable{job="laneyard", instance="a"}'
        values: 1x4 0x4 1x4
    alert_rule_test:
      - {alertname: LaneyardDatabaseUnwritable, eval_time: 4m, exp_alerts: []}
      - {alertname: LaneyardDatabaseUnwritable, eval_time: 6m, exp_alerts: []}
      - alertname: LaneyardDatabaseUnwritable
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: laneyard}
            exp_annotations:
              summary: "The director cannot write to its database, and refuses every change"
      - {alertname: LaneyardDatabaseUnwritable, eval_time: 10m, exp_alerts: []}

  - name: a webhook that stays down
    interval: 1m
    input_series:
      - series: 'laneyard_webhook_failing{job="laneyard", instance="a", name="chat"}'
        values: 0x4 1x20
      - series: 'laneyard_webhook_failing{job="laneyard", instance="a", name="audit"}'
        values: 1x9 0x20
    alert_rule_test:
      - {alertname: LaneyardWebhookFailing, eval_time: 19m, exp_alerts: []}
      - alertname: LaneyardWebhookFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, name: chat}
            exp_annotations:
              summary: "Webhook chat takes no events"

  - name: a fabric's agent is urgent
    interval: 1m
    input_series:
      - series: 'laneyard_agent_up{job="laneyard", instance="a", kind="fabric", name="pcie"}'
        values: 1x4 0x9
      - series: 'laneyard_agent_up{job="laneyard", instance="a", kind="fabric", name="cxl"}'
        values: 1x14
      - series: 'laneyard_agent_up{job="laneyard", instance="a", kind="host", name="node-1"}'
        values: 0x14
    alert_rule_test:
      - {alertname: LaneyardFabricAgentDown, eval_time: 6m, exp_alerts: []}
      - alertname: LaneyardFabricAgentDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: laneyard, kind: fabric, name: pcie}
            exp_annotations:
              summary: "The agent of fabric pcie is away, or cannot act"

  - name: a host may restart, and a failover does not start the wait again
    interval: 1m
    input_series:
      - series: 'laneyard_agent_up{job="laneyard", instance="a", kind="host", name="node-1"}'
        values: 0x7 stale
      - series: 'laneyard_agent_up{job="laneyard", instance="b", kind="host", name="node-1"}'
        values: _x8 0x12
      - series: 'laneyard_agent_up{job="laneyard", instance="a", kind="host", name="node-2"}'
        values: 0x9 1x10
      - series: 'laneyard_agent_up{job="laneyard", instance="a", kind="fabric", name="pcie"}'
        values: 0x20
    alert_rule_test:
      - {alertname: LaneyardHostAgentDown, eval_time: 14m, exp_alerts: []}
      - alertname: LaneyardHostAgentDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, kind: host, name: node-1}
            exp_annotations:
              summary: "The agent of host node-1 is away, or cannot act"

  - name: a restore
    interval: 1m
    input_series:
      - series: 'laneyard_fabric_frozen{job="laneyard", instance="a", fabric="pcie"}'
        values: 0x4 1x4 0x4
      - series: 'laneyard_fabric_frozen{job="laneyard", instance="a", fabric="cxl"}'
        values: 0x14
    alert_rule_test:
      - {alertname: LaneyardFabricFrozen, eval_time: 6m, exp_alerts: []}
      - alertname: LaneyardFabricFrozen
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: laneyard, fabric: pcie}
            exp_annotations:
              summary: "Nothing changes on fabric pcie until it is adopted again"
      - {alertname: LaneyardFabricFrozen, eval_time: 10m, exp_alerts: []}

  - name: a job that lets go in time is no trouble
    interval: 1m
    input_series:
      - series: 'laneyard_stuck_claims{job="laneyard", instance="a", tenant="vision"}'
        values: 2x20
      - series: 'laneyard_stuck_claims{job="laneyard", instance="a", tenant="speech"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: LaneyardClaimsStuck, eval_time: 14m, exp_alerts: []}
      - alertname: LaneyardClaimsStuck
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, tenant: vision}
            exp_annotations:
              summary: "Tenant vision has stuck claims: 2"

  - name: a degraded composition
    interval: 1m
    input_series:
      - series: 'laneyard_compositions{job="laneyard", instance="a", tenant="vision", state="degraded"}'
        values: 0x4 1x9
      - series: 'laneyard_compositions{job="laneyard", instance="a", tenant="vision", state="ready"}'
        values: 7x14
    alert_rule_test:
      - {alertname: LaneyardCompositionDegraded, eval_time: 9m, exp_alerts: []}
      - alertname: LaneyardCompositionDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, tenant: vision}
            exp_annotations:
              summary: "Tenant vision has degraded compositions: 1"

  - name: rollbacks add up over tenants, and a restart is none
    interval: 1m
    input_series:
      - series: 'laneyard_rollbacks_total{job="laneyard", instance="a", tenant="vision"}'
        values: 9x9 0x29 1x9 2x50
      - series: 'laneyard_rollbacks_total{job="laneyard", instance="a", tenant="speech"}'
        values: 0x54 1x45
    alert_rule_test:
      - {alertname: LaneyardRollbacks, eval_time: 20m, exp_alerts: []}
      - {alertname: LaneyardRollbacks, eval_time: 52m, exp_alerts: []}
      - alertname: LaneyardRollbacks
        eval_time: 56m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard}
            exp_annotations:
              summary: "Hardware keeps failing to come up, and changes are being rolled back"
      - {alertname: LaneyardRollbacks, eval_time: 90m, exp_alerts: []}

  - name: slow composing counts only where there is enough of it
    interval: 1m
    input_series:
      - series: 'laneyard_compose_seconds_bucket{job="laneyard", instance="a", tenant="vision", le="120"}'
        values: 0+1x60 60x60
      - series: 'laneyard_compose_seconds_bucket{job="laneyard", instance="a", tenant="vision", le="600"}'
        values: 0+1x120
      - series: 'laneyard_compose_seconds_bucket{job="laneyard", instance="a", tenant="vision", le="+Inf"}'
        values: 0+1x120
      - series: 'laneyard_compose_seconds_count{job="laneyard", instance="a", tenant="vision"}'
        values: 0+1x120
      - series: 'laneyard_compose_seconds_bucket{job="laneyard-quiet", instance="a", tenant="vision", le="120"}'
        values: 0x120
      - series: 'laneyard_compose_seconds_bucket{job="laneyard-quiet", instance="a", tenant="vision", le="600"}'
        values: 0x59 1x60
      - series: 'laneyard_compose_seconds_bucket{job="laneyard-quiet", instance="a", tenant="vision", le="+Inf"}'
        values: 0x59 1x60
      - series: 'laneyard_compose_seconds_count{job="laneyard-quiet", instance="a", tenant="vision"}'
        values: 0x59 1x60
    alert_rule_test:
      - {alertname: LaneyardComposeSlow, eval_time: 60m, exp_alerts: []}
      - {alertname: LaneyardComposeSlow, eval_time: 75m, exp_alerts: []}
      - alertname: LaneyardComposeSlow
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard}
            exp_annotations:
              summary: "More than a tenth of compositions take over 2 minutes to be ready"

  - name: a path that is not direct
    interval: 1m
    input_series:
      - series: 'laneyard_gds_fallback_paths{job="laneyard", instance="a", tenant="vision"}'
        values: 4x20
      - series: 'laneyard_gds_fallback_paths{job="laneyard", instance="a", tenant="speech"}'
        values: 0x20
    alert_rule_test:
      - {alertname: LaneyardGdsFallback, eval_time: 14m, exp_alerts: []}
      - alertname: LaneyardGdsFallback
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, job: laneyard, tenant: vision}
            exp_annotations:
              summary: "GPUs of tenant vision read storage through host memory"

  - name: a queue that never empties
    interval: 1m
    input_series:
      - series: 'laneyard_compositions{job="laneyard", instance="a", tenant="vision", state="queued"}'
        values: 1x360
      - series: 'laneyard_compositions{job="laneyard", instance="a", tenant="speech", state="queued"}'
        values: 1x200 0 1x160
      - series: 'laneyard_compositions{job="laneyard", instance="a", tenant="speech", state="ready"}'
        values: 1x360
    alert_rule_test:
      - {alertname: LaneyardQueueWaiting, eval_time: 359m, exp_alerts: []}
      - alertname: LaneyardQueueWaiting
        eval_time: 360m
        exp_alerts:
          - exp_labels: {severity: info, job: laneyard, tenant: vision}
            exp_annotations:
              summary: "Tenant vision has had requests in the queue for 6 hours"

  - name: a quarantined device that nobody sees to
    interval: 1m
    input_series:
      - series: 'laneyard_concerns{job="laneyard", instance="a", trouble="undecided"}'
        values: 1x60
      - series: 'laneyard_concerns{job="laneyard", instance="a", trouble="broken"}'
        values: 1x30 0x30
    alert_rule_test:
      - {alertname: LaneyardNeedsAPerson, eval_time: 59m, exp_alerts: []}
      - alertname: LaneyardNeedsAPerson
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: info, job: laneyard, trouble: undecided}
            exp_annotations:
              summary: "Something has been undecided for an hour; see `laneyard status`"

  - name: a link that has trained narrow
    interval: 1m
    input_series:
      - series: 'laneyard_link_narrow{job="laneyard", instance="a", agent="fabric:pcie", link="sw0/1"}'
        values: 1x9
      - series: 'laneyard_link_narrow{job="laneyard", instance="a", agent="fabric:pcie", link="sw0/2"}'
        values: 1 0x9
    alert_rule_test:
      - {alertname: LaneyardLinkNarrow, eval_time: 4m, exp_alerts: []}
      - alertname: LaneyardLinkNarrow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, agent: "fabric:pcie", link: sw0/1}
            exp_annotations:
              summary: "Link sw0/1 of fabric:pcie has lost lanes"

  - name: errors that go on, and one burst
    interval: 1m
    input_series:
      - series: 'laneyard_link_recent_errors{job="laneyard", instance="a", agent="fabric:pcie", link="sw0/1"}'
        values: 0+3x30 90x30
      - series: 'laneyard_link_recent_errors{job="laneyard", instance="a", agent="fabric:pcie", link="sw0/2"}'
        values: 0 500x60
    alert_rule_test:
      - {alertname: LaneyardLinkErrors, eval_time: 15m, exp_alerts: []}
      - alertname: LaneyardLinkErrors
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, agent: "fabric:pcie", link: sw0/1}
            exp_annotations:
              summary: "Link sw0/1 of fabric:pcie keeps having errors"
      - {alertname: LaneyardLinkErrors, eval_time: 45m, exp_alerts: []}

  - name: a hot switch
    interval: 1m
    input_series:
      - series: 'laneyard_temperature_celsius{job="laneyard", instance="a", fabric="pcie", part="sw0"}'
        values: 96x10
      - series: 'laneyard_temperature_celsius{job="laneyard", instance="a", fabric="pcie", part="sw1"}'
        values: 95x10
    alert_rule_test:
      - {alertname: LaneyardFabricHot, eval_time: 9m, exp_alerts: []}
      - alertname: LaneyardFabricHot
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, fabric: pcie, part: sw0}
            exp_annotations:
              summary: "sw0 of fabric pcie is at 96 °C"

  - name: a drive's own warning
    interval: 1m
    input_series:
      - series: 'laneyard_drive_warning{job="laneyard", instance="a", device="nvme-1"}'
        values: 0x4 1x4
      - series: 'laneyard_drive_warning{job="laneyard", instance="a", device="nvme-2"}'
        values: 0x9
    alert_rule_test:
      - {alertname: LaneyardDriveWarning, eval_time: 6m, exp_alerts: []}
      - alertname: LaneyardDriveWarning
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: laneyard, device: nvme-1}
            exp_annotations:
              summary: "nvme-1 has raised a critical warning"

  - name: a worn drive
    interval: 1m
    input_series:
      - series: 'laneyard_drive_wear_ratio{job="laneyard", instance="a", device="nvme-1"}'
        values: 0.89x4 0.9x4
      - series: 'laneyard_drive_wear_ratio{job="laneyard", instance="a", device="nvme-2"}'
        values: 0.1x9
    alert_rule_test:
      - {alertname: LaneyardDriveWorn, eval_time: 4m, exp_alerts: []}
      - alertname: LaneyardDriveWorn
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, device: nvme-1}
            exp_annotations:
              summary: "nvme-1 has used 90% of its life"

  - name: a hot drive
    interval: 1m
    input_series:
      - series: 'laneyard_drive_temperature_celsius{job="laneyard", instance="a", device="nvme-1"}'
        values: 71x10
      - series: 'laneyard_drive_temperature_celsius{job="laneyard", instance="a", device="nvme-2"}'
        values: 70x10
    alert_rule_test:
      - {alertname: LaneyardDriveHot, eval_time: 9m, exp_alerts: []}
      - alertname: LaneyardDriveHot
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, device: nvme-1}
            exp_annotations:
              summary: "nvme-1 is at 71 °C"

  - name: fullness goes by the mount's size
    interval: 1m
    input_series:
      - series: 'laneyard_mount_free_bytes{job="laneyard", instance="a", tenant="vision", host="node-1", device="nvme-1"}'
        values: 49x10
      - series: 'laneyard_mount_size_bytes{job="laneyard", instance="a", tenant="vision", host="node-1", device="nvme-1"}'
        values: 1000x10
      - series: 'laneyard_mount_free_bytes{job="laneyard", instance="a", tenant="vision", host="node-1", device="nvme-2"}'
        values: 5x10
      - series: 'laneyard_mount_size_bytes{job="laneyard", instance="a", tenant="vision", host="node-1", device="nvme-2"}'
        values: 100x10
    alert_rule_test:
      - {alertname: LaneyardMountNearlyFull, eval_time: 9m, exp_alerts: []}
      - alertname: LaneyardMountNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: laneyard, tenant: vision, host: node-1, device: nvme-1}
            exp_annotations:
              summary: "The file system on nvme-1 of node-1 is nearly full"
