# Example alert rules, for a scrape job named "beacongate". docs/operations.md says what to do about each.
groups:
  - name: beacongate
    rules:
      - alert: BeacongateDown
        expr: up{job="beacongate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: BeacongateNotReady
        expr: beacongate_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails its readiness check"

      - alert: BeacongateFailingRequests
        expr: >
          sum without (status) (rate(beacongate_requests_total{status="5xx"}[5m]))
          / sum without (status) (rate(beacongate_requests_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} answers {{ $value | humanizePercentage }} of requests with 5xx"

      - alert: BeacongateSinkDown
        expr: beacongate_sink_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} of {{ $labels.instance }} is down"

      - alert: BeacongateBacklogOld
        expr: beacongate_sink_oldest_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The sink {{ $labels.sink }} of {{ $labels.instance }} is {{ $value | humanizeDuration }} behind"

      - alert: BeacongateSpillFilling
        expr: >
          beacongate_journal_spill_bytes > 0.8 * beacongate_journal_spill_limit_bytes
          or predict_linear(beacongate_journal_spill_bytes[10m], 3600) > beacongate_journal_spill_limit_bytes
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The journal of {{ $labels.instance }} is nearly full, or will be within an hour"

      - alert: BeacongateRecordsSetAside
        expr: increase(beacongate_sink_set_aside_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has set records aside from the sink {{ $labels.sink }}"

      - alert: BeacongateJournalDamaged
        expr: increase(beacongate_journal_damaged_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has skipped a damaged stretch of its journal"

      - alert: BeacongateRejecting
        expr: >
          sum without (reason) (rate(beacongate_events_rejected_total[10m]))
          > 0.05 * rate(beacongate_events_accepted_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} rejects more than one event for every 20 that it accepts"

      - alert: BeacongateLogDropping
        expr: increase(beacongate_log_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has dropped lines of its log"

      - alert: BeacongateLuaErrors
        expr: rate(beacongate_lua_errors_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Lua scripts keep failing on {{ $labels.instance }}"

      - alert: BeacongatePhpQueueing
        expr: beacongate_php_queue > 0 and beacongate_php_workers_active >= beacongate_php_workers_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests wait for the PHP pool {{ $labels.pool }} of {{ $labels.instance }}"
