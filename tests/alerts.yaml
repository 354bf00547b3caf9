# For `promtool test rules`. A series has one value a minute; `0x9 1x20` is ten zeros, then 21 ones.
rule_files: [../charts/millrace/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: the brokers stop answering, one and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="millrace-broker", pod="b0"}', values: 0x30}
      - {series: 'up{job="millrace-broker", pod="b1"}', values: 1x19 0x10}
    alert_rule_test:
      - {alertname: MillraceNoBrokers, eval_time: 15m}
      - alertname: MillraceBrokerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Brokers that their peers or Prometheus cannot reach: 1."}
      - alertname: MillraceNoBrokers
        eval_time: 26m
        exp_alerts: &no-brokers
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No Millrace broker answers Prometheus.}

  - name: brokers are missed only once there is a pool
    interval: 1m
    input_series:
      - {series: 'millrace_operator_resources{kind="BrokerPool", phase="Reconciling"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: MillraceNoBrokers, eval_time: 9m}
      - {alertname: MillraceNoBrokers, eval_time: 16m, exp_alerts: *no-brokers}

  - name: a short failover is quiet, a lasting outage is not
    interval: 1m
    input_series:
      - {series: 'millrace_brokers_unreachable{pod="b0"}', values: 1 1 0x7 2x20}
      - {series: 'millrace_brokers_unreachable{pod="b1"}', values: 1 1 0x7 2x20}
      - {series: 'millrace_partitions_leaderless{pod="b0"}', values: 4 4 0x7 3x20}
      - {series: 'millrace_partitions_leaderless{pod="b1"}', values: 4 4 0x7 3x20}
      - {series: 'millrace_replicas_behind{pod="b0"}', values: 1 1 0x7 2x20}
      - {series: 'millrace_replicas_behind{pod="b1"}', values: 1 1 0x7 3x20}
    alert_rule_test:
      - {alertname: MillraceBrokerDown, eval_time: 1m}
      - {alertname: MillracePartitionsLeaderless, eval_time: 1m}
      - {alertname: MillraceReplicasBehind, eval_time: 1m}
      - alertname: MillraceBrokerDown
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Brokers that their peers or Prometheus cannot reach: 2."}
      - alertname: MillracePartitionsLeaderless
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Partitions without a leader, which take and deliver nothing: 3."}
      - alertname: MillraceReplicasBehind
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Replicas that are silent or have not caught up: 5."}

  - name: disks
    interval: 1m
    input_series:
      - {series: 'millrace_disk_size_bytes{pod="steady"}', values: 1000x60}
      - {series: 'millrace_disk_available_bytes{pod="steady"}', values: 300x60}
      - {series: 'millrace_disk_size_bytes{pod="low"}', values: 1000x60}
      - {series: 'millrace_disk_available_bytes{pod="low"}', values: 150x60}
      - {series: 'millrace_disk_size_bytes{pod="falling"}', values: 1000x60}
      - {series: 'millrace_disk_available_bytes{pod="falling"}', values: 700-5x60}
      - {series: 'millrace_disk_size_bytes{instance="full:7070"}', values: 1000x60}
      - {series: 'millrace_disk_available_bytes{instance="full:7070"}', values: 50x60}
      - {series: 'millrace_disk_full{instance="full:7070"}', values: 1x60}
      - {series: 'millrace_disk_full{pod="low"}', values: 0x60}
    alert_rule_test:
      - alertname: MillraceDiskFillingUp
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, pod: low}
            exp_annotations: {summary: "The volume of low is filling up, with 15% free."}
          - exp_labels: {severity: warning, pod: falling}
            exp_annotations: {summary: "The volume of falling is filling up, with 40% free."}
      - alertname: MillraceDiskFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "full:7070"}
            exp_annotations: {summary: "The volume of full:7070 is full, so its partitions refuse publishes."}

  - name: slow writes
    interval: 1m
    input_series:
      - {series: 'millrace_append_duration_seconds_bucket{pod="slow", le="0.5"}', values: 0+95x20}
      - {series: 'millrace_append_duration_seconds_bucket{pod="slow", le="1"}', values: 0+100x20}
      - {series: 'millrace_append_duration_seconds_bucket{pod="slow", le="+Inf"}', values: 0+100x20}
      - {series: 'millrace_append_duration_seconds_bucket{pod="fast", le="0.5"}', values: 0+999x20}
      - {series: 'millrace_append_duration_seconds_bucket{pod="fast", le="1"}', values: 0+1000x20}
      - {series: 'millrace_append_duration_seconds_bucket{pod="fast", le="+Inf"}', values: 0+1000x20}
    alert_rule_test:
      - alertname: MillraceWritesSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pod: slow}
            exp_annotations: {summary: 1% of the writes that slow leads take over 500 ms to reach a majority.}

  - name: failing requests, but not probes, moving leaders or a trickle
    interval: 1m
    input_series:
      - {series: 'millrace_requests_total{job="millrace-broker", route="/millrace.v1.Topics/Publish", status="200"}', values: 0+300x20}
      - {series: 'millrace_requests_total{job="millrace-broker", route="/millrace.v1.Topics/Publish", status="403"}', values: 0+20x20}
      - {series: 'millrace_requests_total{job="millrace-broker", route="/millrace.broker.v1.Broker/Append", status="429"}', values: 0+200x20}
      - {series: 'millrace_requests_total{job="millrace-broker", route="/millrace.broker.v1.Broker/Append", status="503"}', values: 0+480x20}
      - {series: 'millrace_requests_total{job="millrace-broker", route="GET /readyz", status="503"}', values: 0+600x20}
      - {series: 'millrace_requests_total{job="millrace-sidecar", namespace="shop", route="POST /v1/topics/{name}/messages", status="503"}', values: 0+60x20}
      - {series: 'millrace_requests_total{job="millrace-sidecar", namespace="idle", route="POST /v1/topics/{name}/messages", status="403"}', values: 0+1x20}
    alert_rule_test:
      - alertname: MillraceRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: millrace-broker, status: "429"}
            exp_annotations: {summary: millrace-broker answers 20% of its requests with 429.}
          - exp_labels: {severity: warning, job: millrace-sidecar, namespace: shop, status: "503"}
            exp_annotations: {summary: millrace-sidecar in shop answers 100% of its requests with 503.}

  - name: one broker's certificate comes within 7 days of its end at 10m
    interval: 1m
    input_series:
      - {series: 'millrace_certificate_expiry_timestamp_seconds{pod="b0"}', values: 605400x30}
      - {series: 'millrace_certificate_expiry_timestamp_seconds{pod="b1"}', values: 7776000x30}
    alert_rule_test:
      - {alertname: MillraceCertificateExpiring, eval_time: 20m}
      - alertname: MillraceCertificateExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: A broker's certificate has less than 7 days left.}

  - name: an old backlog, unless it is paused
    interval: 1m
    input_series:
      - {series: 'millrace_subscription_backlog_age_seconds{namespace="shop", subscription="shipping", pod="b0"}', values: 0+60x30}
      - {series: 'millrace_subscription_backlog_age_seconds{namespace="shop", subscription="shipping", pod="b1"}', values: 5x30}
      - {series: 'millrace_subscription_paused{namespace="shop", subscription="shipping", pod="b0"}', values: 0x30}
      - {series: 'millrace_subscription_backlog_age_seconds{namespace="test", subscription="shipping", pod="b0"}', values: 0+60x30}
      - {series: 'millrace_subscription_paused{namespace="test", subscription="shipping", pod="b0"}', values: 1x30}
    alert_rule_test:
      - {alertname: MillraceBacklogOld, eval_time: 20m}
      - alertname: MillraceBacklogOld
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, subscription: shipping}
            exp_annotations: {summary: The oldest unsettled message of shop/shipping is 30m 0s old.}

  - name: dead letters, until they are redriven
    interval: 1m
    input_series:
      - {series: 'millrace_subscription_dead_letters{namespace="shop", subscription="shipping", pod="b0"}', values: 1x9 0x5}
      - {series: 'millrace_subscription_dead_letters{namespace="shop", subscription="shipping", pod="b1"}', values: 2x9 0x5}
    alert_rule_test:
      - alertname: MillraceDeadLetters
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, subscription: shipping}
            exp_annotations: {summary: "Dead letters of shop/shipping: 3."}
      - {alertname: MillraceDeadLetters, eval_time: 11m}

  - name: a leader that moves at 40m removes no messages, retention at 80m does
    interval: 1m
    input_series:
      - {series: 'millrace_subscription_removed_messages{namespace="shop", subscription="audit", pod="b0"}', values: 100x39 stale}
      - {series: 'millrace_subscription_removed_messages{namespace="shop", subscription="audit", pod="b1"}', values: 0x47 100x31 140x40}
    alert_rule_test:
      - {alertname: MillraceMessagesRemoved, eval_time: 55m}
      - {alertname: MillraceMessagesRemoved, eval_time: 77m}
      - alertname: MillraceMessagesRemoved
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, subscription: audit}
            exp_annotations: {summary: "Messages removed in the last 30 minutes before shop/audit had settled them: 40."}
      - {alertname: MillraceMessagesRemoved, eval_time: 115m}

  - name: a delayed message is overdue from 10m to 20m
    interval: 1m
    input_series:
      - {series: 'millrace_topic_overdue_seconds{namespace="shop", topic="unpaid"}', values: 0x9 120x10 0x10}
    alert_rule_test:
      - {alertname: MillraceDelayedOverdue, eval_time: 12m}
      - alertname: MillraceDelayedOverdue
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: unpaid}
            exp_annotations: {summary: A delayed message of shop/unpaid has been due for 2m 0s.}
      - {alertname: MillraceDelayedOverdue, eval_time: 25m}

  - name: one Queue keeps unmatched messages until 20m, another drops some at 70m
    interval: 1m
    input_series:
      - {series: 'millrace_topic_unmatched_messages{namespace="shop", topic="keeps"}', values: 20x19 0x100}
      - {series: 'millrace_topic_unmatched_dropped_messages{namespace="shop", topic="drops"}', values: 5x69 8x50}
    alert_rule_test:
      - alertname: MillraceMessagesUnmatched
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: keeps}
            exp_annotations: {summary: "Messages in shop/keeps that no subscription matches: 20."}
      - {alertname: MillraceMessagesUnmatched, eval_time: 65m}
      - alertname: MillraceMessagesUnmatched
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, topic: drops}
            exp_annotations: {summary: "Messages in shop/drops that no subscription matches: 3."}

  - name: one clock is off for a moment, another for good
    interval: 1m
    input_series:
      - {series: 'millrace_clock_offset_seconds{pod="b0"}', values: 0x4 90 90 0x5}
      - {series: 'millrace_clock_offset_seconds{pod="b1"}', values: -90x10}
    alert_rule_test:
      - alertname: MillraceClockWrong
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, pod: b1}
            exp_annotations: {summary: The clock of b1 is off by 1m 30s.}

  - name: the operator's leader goes at 10m, and the other replica at 20m
    interval: 1m
    input_series:
      - {series: 'millrace_operator_leader{pod="o0"}', values: 1x9 stale}
      - {series: 'millrace_operator_leader{pod="o1"}', values: 0x19 stale}
    alert_rule_test:
      - {alertname: MillraceOperatorDown, eval_time: 9m}
      - alertname: MillraceOperatorDown
        eval_time: 16m
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No Millrace operator leads, so workers are not scaled and resources are not applied."}
      - {alertname: MillraceOperatorDown, eval_time: 30m, exp_alerts: *no-leader}

  - name: a stalled resource, but not a rollout that ends
    interval: 1m
    input_series:
      - {series: 'millrace_operator_resources{kind="Topic", phase="Ready"}', values: 9x35}
      - {series: 'millrace_operator_resources{kind="Subscription", phase="Stalled"}', values: 2x35}
      - {series: 'millrace_operator_resources{kind="ConsumerGroup", phase="Reconciling"}', values: 0x20 1x14}
    alert_rule_test:
      - alertname: MillraceResourcesNotReady
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, kind: Subscription, phase: Stalled}
            exp_annotations: {summary: "Subscription resources that are Stalled: 2."}

  - name: one plan keeps backing up, one stops at 10m, and one that is made at 20m never begins
    interval: 1m
    input_series:
      - {series: 'millrace_operator_backup_last_success_timestamp_seconds{plan="sound"}', values: 0+60x60}
      - {series: 'millrace_operator_backup_last_success_timestamp_seconds{plan="stopped"}', values: 0x9 600x50}
      - {series: 'millrace_operator_backup_last_success_timestamp_seconds{plan="new"}', values: _x20 0x40}
      - {series: 'millrace_operator_backup_plan_creation_timestamp_seconds{plan="sound"}', values: 0x60}
      - {series: 'millrace_operator_backup_plan_creation_timestamp_seconds{plan="stopped"}', values: 0x60}
      - {series: 'millrace_operator_backup_plan_creation_timestamp_seconds{plan="new"}', values: _x20 1200x40}
      - {series: 'millrace_operator_backup_interval_seconds{plan="sound"}', values: 600x60}
      - {series: 'millrace_operator_backup_interval_seconds{plan="stopped"}', values: 600x60}
      - {series: 'millrace_operator_backup_interval_seconds{plan="new"}', values: _x20 600x40}
    alert_rule_test:
      - {alertname: MillraceBackupOverdue, eval_time: 44m}
      - alertname: MillraceBackupOverdue
        eval_time: 58m
        exp_alerts:
          - exp_labels: {severity: critical, plan: stopped}
            exp_annotations: {summary: The BackupPlan stopped has taken no backup for 48m 0s.}
          - exp_labels: {severity: critical, plan: new}
            exp_annotations: {summary: The BackupPlan new has taken no backup for 38m 0s.}

  - name: backups that keep failing, but not one that succeeds when it is tried again
    interval: 1m
    input_series:
      - {series: 'millrace_operator_backup_failures{plan="refused"}', values: 1+1x20}
      - {series: 'millrace_operator_backup_failures{plan="unlucky"}', values: 0x9 1x4 0x5}
    alert_rule_test:
      - {alertname: MillraceBackupFailing, eval_time: 12m}
      - alertname: MillraceBackupFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, plan: refused}
            exp_annotations: {summary: "Jobs of the BackupPlan refused that have failed in a row: 17."}
