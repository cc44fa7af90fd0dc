# Alerts for Laneyard. docs/monitoring.md says what to do about each.
#
# Each drops the label `instance`, so that an alert keeps its identity when another director takes
# over. A site is known by its `job`.
groups:
  - name: laneyard-directors
    rules:
      # A standby refuses to be scraped, so one target that is down means nothing.
      - alert: LaneyardNoLeader
        expr: max without (instance) (up{job=~"laneyard.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No director of {{ $labels.job }} can be scraped"

      - alert: LaneyardDatabaseUnwritable
        expr: max without (instance) (laneyard_writable) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The director cannot write to its database, and refuses every change"

      - alert: LaneyardWebhookFailing
        expr: max without (instance) (laneyard_webhook_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Webhook {{ $labels.name }} takes no events"

  - name: laneyard-agents
    rules:
      - alert: LaneyardFabricAgentDown
        expr: max without (instance) (laneyard_agent_up{kind="fabric"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent of fabric {{ $labels.name }} is away, or cannot act"

      # Long enough for a server to restart.
      - alert: LaneyardHostAgentDown
        expr: max without (instance) (laneyard_agent_up{kind="host"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The agent of host {{ $labels.name }} is away, or cannot act"

      - alert: LaneyardFabricFrozen
        expr: max without (instance) (laneyard_fabric_frozen) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Nothing changes on fabric {{ $labels.fabric }} until it is adopted again"

  - name: laneyard-compositions
    rules:
      - alert: LaneyardClaimsStuck
        expr: max without (instance) (laneyard_stuck_claims) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} has stuck claims: {{ $value }}"

      - alert: LaneyardCompositionDegraded
        expr: max without (instance, state) (laneyard_compositions{state="degraded"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} has degraded compositions: {{ $value }}"

      - alert: LaneyardRollbacks
        expr: sum without (instance, tenant) (increase(laneyard_rollbacks_total[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: "Hardware keeps failing to come up, and changes are being rolled back"

      # The second line keeps one slow request on a quiet site from counting.
      - alert: LaneyardComposeSlow
        expr: |
          histogram_quantile(0.9, sum without (instance, tenant) (rate(laneyard_compose_seconds_bucket[1h]))) > 120
          and sum without (instance, tenant) (increase(laneyard_compose_seconds_count[1h])) >= 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "More than a tenth of compositions take over 2 minutes to be ready"

      - alert: LaneyardGdsFallback
        expr: max without (instance) (laneyard_gds_fallback_paths) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "GPUs of tenant {{ $labels.tenant }} read storage through host memory"

      - alert: LaneyardQueueWaiting
        expr: max without (instance, state) (laneyard_compositions{state="queued"}) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "Tenant {{ $labels.tenant }} has had requests in the queue for 6 hours"

      # For what has no alert of its own, such as a missing, quarantined or foreign device.
      - alert: LaneyardNeedsAPerson
        expr: max without (instance) (laneyard_concerns) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Something has been {{ $labels.trouble }} for an hour; see `laneyard status`"

  - name: laneyard-hardware
    rules:
      - alert: LaneyardLinkNarrow
        expr: max without (instance) (laneyard_link_narrow) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} of {{ $labels.agent }} has lost lanes"

      # One burst, as on hot-plug, has left the window before `for` has passed.
      - alert: LaneyardLinkErrors
        expr: max without (instance) (delta(laneyard_link_recent_errors[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Link {{ $labels.link }} of {{ $labels.agent }} keeps having errors"

      - alert: LaneyardFabricHot
        expr: max without (instance) (laneyard_temperature_celsius) > 95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.part }} of fabric {{ $labels.fabric }} is at {{ $value }} °C"

      - alert: LaneyardDriveWarning
        expr: max without (instance) (laneyard_drive_warning) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.device }} has raised a critical warning"

      - alert: LaneyardDriveWorn
        expr: max without (instance) (laneyard_drive_wear_ratio) >= 0.9
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} has used {{ $value | humanizePercentage }} of its life"

      - alert: LaneyardDriveHot
        expr: max without (instance) (laneyard_drive_temperature_celsius) > 70
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} is at {{ $value }} °C"

      - alert: LaneyardMountNearlyFull
        expr: min without (instance) (laneyard_mount_free_bytes / laneyard_mount_size_bytes) < 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The file system on {{ $labels.device }} of {{ $labels.host }} is nearly full"
