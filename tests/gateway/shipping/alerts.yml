# For `promtool test rules`: one gateway is busy and healthy, and the other has every fault.
rule_files: [../../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="beacongate",instance="well"}', values: 1x30}
      - {series: 'beacongate_ready{instance="well"}', values: 1x18 0 1x10}
      - {series: 'beacongate_requests_total{instance="well",status="2xx"}', values: 0+1000x30}
      - {series: 'beacongate_requests_total{instance="well",status="5xx"}', values: 0+1x30}
      - {series: 'beacongate_sink_up{instance="well",sink="out"}', values: 1x19 0 1x9}
      - {series: 'beacongate_sink_oldest_age_seconds{instance="well",sink="out"}', values: 2x30}
      - {series: 'beacongate_journal_spill_bytes{instance="well"}', values: 0+1x30}
      - {series: 'beacongate_journal_spill_limit_bytes{instance="well"}', values: 1000x30}
      - {series: 'beacongate_sink_set_aside_total{instance="well",sink="out"}', values: 0x30}
      - {series: 'beacongate_journal_damaged_total{instance="well"}', values: 0x30}
      - {series: 'beacongate_events_accepted_total{instance="well"}', values: 0+1000x30}
      - {series: 'beacongate_events_rejected_total{instance="well",reason="a"}', values: 0+10x30}
      - {series: 'beacongate_log_dropped_total{instance="well"}', values: 0x30}
      - {series: 'beacongate_lua_errors_total{instance="well"}', values: 0x15 1x14}
      - {series: 'beacongate_php_queue{instance="well",pool="www"}', values: 0x30}
      - {series: 'beacongate_php_workers_active{instance="well",pool="www"}', values: 8x30}
      - {series: 'beacongate_php_workers_limit{instance="well",pool="www"}', values: 8x30}

      - {series: 'up{job="beacongate",instance="ill"}', values: 0x30}
      - {series: 'beacongate_ready{instance="ill"}', values: 0x30}
      - {series: 'beacongate_requests_total{instance="ill",status="2xx"}', values: 0+1000x30}
      - {series: 'beacongate_requests_total{instance="ill",status="5xx"}', values: 0+20x30}
      - {series: 'beacongate_sink_up{instance="ill",sink="out"}', values: 0x30}
      - {series: 'beacongate_sink_oldest_age_seconds{instance="ill",sink="out"}', values: 0+60x30}
      - {series: 'beacongate_journal_spill_bytes{instance="ill"}', values: 0+20x30}
      - {series: 'beacongate_journal_spill_limit_bytes{instance="ill"}', values: 1000x30}
      - {series: 'beacongate_sink_set_aside_total{instance="ill",sink="out"}', values: 0x9 5x20}
      - {series: 'beacongate_journal_damaged_total{instance="ill"}', values: 0x9 1x20}
      - {series: 'beacongate_events_accepted_total{instance="ill"}', values: 0+1000x30}
      - {series: 'beacongate_events_rejected_total{instance="ill",reason="a"}', values: 0+30x30}
      - {series: 'beacongate_events_rejected_total{instance="ill",reason="b"}', values: 0+30x30}
      - {series: 'beacongate_log_dropped_total{instance="ill"}', values: 0x9 7x20}
      - {series: 'beacongate_lua_errors_total{instance="ill"}', values: 0+1x30}
      - {series: 'beacongate_php_queue{instance="ill",pool="www"}', values: 3x30}
      - {series: 'beacongate_php_workers_active{instance="ill",pool="www"}', values: 8x30}
      - {series: 'beacongate_php_workers_limit{instance="ill",pool="www"}', values: 8x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="BeacongateDown",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateNotReady",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateFailingRequests",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateSinkDown",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateBacklogOld",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateSpillFilling",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateRecordsSetAside",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateJournalDamaged",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateRejecting",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateLogDropping",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongateLuaErrors",instance="ill"}', value: 1}
          - {labels: '{alertname="BeacongatePhpQueueing",instance="ill"}', value: 1}
