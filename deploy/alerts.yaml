# Example rules for Prometheus; the thresholds are starting points. They expect every
# broker to be scraped under the job "arus", and one cluster in that job.
groups:
  - name: arus-cluster
    rules:
      - alert: ArusBrokerDown
        expr: up{job="arus"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: ArusPartitionsOffline
        # Each broker reports what it can see. The least is that of the best connected.
        expr: min by (job) (arus_cluster_partitions{state="offline"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions have no leader. See `arus cluster status`."
      - alert: ArusPartitionsUnderReplicated
        expr: max by (job) (arus_cluster_partitions{state="under_replicated"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions have replicas out of sync. See `arus cluster status`."
      - alert: ArusNoCoordinator
        expr: max by (job) (arus_coordinator) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No broker coordinates the groups, so none can consume or report its lag.

  - name: arus-broker
    rules:
      - alert: ArusDiskFull
        # A batch is refused if it would go into the reserve, so the free space stops short of that. The largest is 17 MiB.
        expr: arus_disk_free_bytes < arus_disk_reserve_bytes + 32 * 1024 * 1024
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses records, or is about to. Free some space, or shorten retention."
      - alert: ArusDiskLow
        expr: arus_disk_free_bytes < arus_disk_reserve_bytes + 1024 * 1024 * 1024
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has room for less than 1 GiB of records."
      - alert: ArusDiskFilling
        expr: predict_linear(arus_disk_free_bytes[1h], 4 * 3600) < arus_disk_reserve_bytes
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will refuse records within four hours at this rate."
      - alert: ArusCatalogStale
        expr: arus_catalog_stale == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses calls about topics. It cannot reach the controller, or its disk is full."
      - alert: ArusSlowDisk
        expr: histogram_quantile(0.99, rate(arus_fsync_duration_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One sync in a hundred on {{ $labels.instance }} takes {{ $value | humanizeDuration }}."
      - alert: ArusSlowProduce
        expr: histogram_quantile(0.99, rate(arus_produce_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One batch in a hundred on {{ $labels.instance }} takes {{ $value | humanizeDuration }}."
      - alert: ArusStorageFailing
        expr: increase(arus_produce_failures_total{error_type="STORAGE_FAILED"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Writes through {{ $labels.instance }} are failing. The leader's log has the cause."
      - alert: ArusOverloaded
        expr: rate(arus_call_failures_total{error_type="OVERLOADED"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at its limit of connections, streams or memory."
      - alert: ArusConnectionsNearLimit
        expr: arus_connections > 0.9 * arus_connection_limit
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near --max-connections."
      - alert: ArusOpenFilesNearLimit
        expr: process_unix_file_descriptor_count > 0.9 * arus_file_descriptor_limit
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of open files."

  # A group's series move with the coordinator, so these leave out the instance.
  - name: arus-groups
    rules:
      - alert: ArusGroupBehind
        expr: max by (job, messaging_consumer_group_name, messaging_destination_name) (arus_group_lag_age_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.messaging_consumer_group_name }} is {{ $value | humanizeDuration }} behind
            in {{ $labels.messaging_destination_name }}. See `arus group describe`.
      - alert: ArusGroupUnattended
        expr: >-
          sum by (job, messaging_consumer_group_name) (arus_group_lag_records) > 0
          and max by (job, messaging_consumer_group_name) (arus_group_members) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.messaging_consumer_group_name }} has {{ $value }} records waiting, and no members."
      - alert: ArusTopicHeldBack
        expr: max by (job, messaging_consumer_group_name, messaging_destination_name) (arus_topic_held_records{state="expired"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Queue {{ $labels.messaging_consumer_group_name }} keeps {{ $value }} records of {{ $labels.messaging_destination_name }}
            past their retention. Run its workers, delete it, or use `arus group update --retains=false`.
      - alert: ArusTransactionStuck
        # A transaction's default timeout is 60 s.
        expr: max by (job, messaging_destination_name) (arus_topic_open_transaction_age_seconds) > 90
        labels: {severity: warning}
        annotations:
          summary: >-
            A transaction has held the readers of {{ $labels.messaging_destination_name }} back for {{ $value | humanizeDuration }}.
            See `arus transaction list`.
      - alert: ArusTopicMissing
        expr: max by (job, messaging_consumer_group_name, messaging_destination_name) (arus_group_missing_topic) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Group {{ $labels.messaging_consumer_group_name }} is bound to {{ $labels.messaging_destination_name }}, which was deleted.
            Create the topic again, or unbind it.
      - alert: ArusDeadLetters
        expr: max by (job, messaging_consumer_group_name) (arus_group_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.messaging_consumer_group_name }} holds {{ $value }} dead letters. See `arus dlq list`."
