# Alert rules for a Prometheus that scrapes chartrisk's /metrics as the job "chartrisk".
groups:
  - name: chartrisk
    rules:
      - alert: ChartriskDown
        # /metrics also fails while the database is down.
        expr: up{job="chartrisk"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "chartrisk or its database does not answer" }
      - alert: ChartriskQuietFeed
        expr: chartrisk_feed_silent_seconds > chartrisk_feed_quiet_after_seconds
        labels: { severity: warning }
        annotations: { summary: "The feed {{ $labels.feed }} has gone quiet" }
      - alert: ChartriskAgeingQueue
        expr: chartrisk_queue_age_seconds > 300
        labels: { severity: critical }
        annotations: { summary: "The {{ $labels.queue }} queue is over five minutes behind" }
      - alert: ChartriskFailingScoring
        expr: chartrisk_scoring_failing > 0
        labels: { severity: critical }
        annotations: { summary: "Some patients cannot be scored" }
      - alert: ChartriskFailingDestination
        expr: chartrisk_destination_failing_seconds > 300
        labels: { severity: critical }
        annotations: { summary: "Deliveries to {{ $labels.destination }} are failing" }
      - alert: ChartriskUndeliveredResults
        expr: chartrisk_deliveries{state=~"held|dead"} > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Results for {{ $labels.destination }} are {{ $labels.state }}" }
      - alert: ChartriskFailedMessages
        expr: delta(chartrisk_failed_messages[15m]) > 0
        labels: { severity: warning }
        annotations: { summary: "Messages are being refused or cannot be read" }
      - alert: ChartriskDrift
        expr: chartrisk_monitoring_findings > 0
        labels: { severity: warning }
        annotations: { summary: "Monitoring of {{ $labels.task }} found: {{ $labels.kind }}" }
