# Prometheus rules. docs/operations/runbook.md has an entry for each alert.
# They expect the brokers' targets to have job="millrace-broker", as the chart's PodMonitor gives them.
groups:
  - name: millrace-brokers
    rules:
      # A pod without an address is no target, so the operator's count says whether there should be any.
      - alert: MillraceNoBrokers
        expr: |
          (count(up{job="millrace-broker"}) or sum(millrace_operator_resources{kind="BrokerPool"}) > 0)
          unless count(up{job="millrace-broker"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Millrace broker answers Prometheus.

      - alert: MillraceBrokerDown
        expr: max(millrace_brokers_unreachable) > 0 or count(up{job="millrace-broker"} == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Brokers that their peers or Prometheus cannot reach: {{ $value }}."

      - alert: MillracePartitionsLeaderless
        expr: max(millrace_partitions_leaderless) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Partitions without a leader, which take and deliver nothing: {{ $value }}."

      - alert: MillraceReplicasBehind
        expr: sum(millrace_replicas_behind) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replicas that are silent or have not caught up: {{ $value }}."

      - alert: MillraceDiskFillingUp
        expr: |
          (
            millrace_disk_available_bytes / millrace_disk_size_bytes < 0.2
            or
            millrace_disk_available_bytes / millrace_disk_size_bytes < 0.5
            and predict_linear(millrace_disk_available_bytes[1h], 4 * 3600) < 0
          )
          unless millrace_disk_full == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The volume of {{ or $labels.pod $labels.instance }} is filling up, with {{ $value | humanizePercentage }} free.

      - alert: MillraceDiskFull
        expr: millrace_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The volume of {{ or $labels.pod $labels.instance }} is full, so its partitions refuse publishes.

      - alert: MillraceWritesSlow
        expr: histogram_quantile(0.99, rate(millrace_append_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 1% of the writes that {{ or $labels.pod $labels.instance }} leads take over 500 ms to reach a majority.

      # On the internal routes, 503 is how a broker says that another one leads.
      - alert: MillraceRequestsFailing
        expr: |
          (
            sum by (job, namespace, status) (
              rate(millrace_requests_total{status=~"401|403|429|5..", route!~".*/(healthz|readyz|metrics)"}[5m])
              unless millrace_requests_total{status="503", route=~"/millrace.broker.v1.Broker/.*"}
            ) > 0.1
          )
          / ignoring (status) group_left
          sum by (job, namespace) (rate(millrace_requests_total{route!~".*/(healthz|readyz|metrics)"}[5m]))
          > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }}{{ with $labels.namespace }} in {{ . }}{{ end }} answers {{ $value | humanizePercentage }} of its requests with {{ $labels.status }}."

      - alert: MillraceCertificateExpiring
        expr: min(millrace_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A broker's certificate has less than 7 days left.

      - alert: MillraceClockWrong
        expr: abs(millrace_clock_offset_seconds) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of {{ or $labels.pod $labels.instance }} is off by {{ $value | humanizeDuration }}.

  - name: millrace-subscriptions
    rules:
      - alert: MillraceBacklogOld
        expr: |
          max by (namespace, subscription) (millrace_subscription_backlog_age_seconds) > 900
          unless max by (namespace, subscription) (millrace_subscription_paused) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The oldest unsettled message of {{ $labels.namespace }}/{{ $labels.subscription }} is {{ $value | humanizeDuration }} old.

      - alert: MillraceDeadLetters
        expr: sum by (namespace, subscription) (millrace_subscription_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Dead letters of {{ $labels.namespace }}/{{ $labels.subscription }}: {{ $value }}."

      # The sum dips while leaders move, so it is compared with its earlier peak, not its last value.
      - alert: MillraceMessagesRemoved
        expr: |
          sum by (namespace, subscription) (millrace_subscription_removed_messages)
          - max_over_time(sum by (namespace, subscription) (millrace_subscription_removed_messages)[30m:1m] offset 30m)
          > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Messages removed in the last 30 minutes before {{ $labels.namespace }}/{{ $labels.subscription }} had settled them: {{ $value }}."

      - alert: MillraceMessagesUnmatched
        expr: |
          sum by (namespace, topic) (millrace_topic_unmatched_messages) > 0
          or
          sum by (namespace, topic) (millrace_topic_unmatched_dropped_messages)
          - max_over_time(sum by (namespace, topic) (millrace_topic_unmatched_dropped_messages)[30m:1m] offset 30m)
          > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages in {{ $labels.namespace }}/{{ $labels.topic }} that no subscription matches: {{ $value }}."

      - alert: MillraceDelayedOverdue
        expr: max by (namespace, topic) (millrace_topic_overdue_seconds) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A delayed message of {{ $labels.namespace }}/{{ $labels.topic }} has been due for {{ $value | humanizeDuration }}."

  - name: millrace-operator
    rules:
      - alert: MillraceOperatorDown
        expr: absent(millrace_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Millrace operator leads, so workers are not scaled and resources are not applied.

      - alert: MillraceResourcesNotReady
        expr: max by (kind, phase) (millrace_operator_resources{phase!="Ready"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} resources that are {{ $labels.phase }}: {{ $value }}."

  - name: millrace-backups
    rules:
      # A plan that has never backed up is counted from its creation.
      - alert: MillraceBackupOverdue
        expr: |
          time() - (
            max by (plan) (millrace_operator_backup_last_success_timestamp_seconds > 0)
            or max by (plan) (millrace_operator_backup_plan_creation_timestamp_seconds)
          )
          > 2 * max by (plan) (millrace_operator_backup_interval_seconds)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The BackupPlan {{ $labels.plan }} has taken no backup for {{ $value | humanizeDuration }}.

      - alert: MillraceBackupFailing
        expr: max by (plan) (millrace_operator_backup_failures) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of the BackupPlan {{ $labels.plan }} that have failed in a row: {{ $value }}."
