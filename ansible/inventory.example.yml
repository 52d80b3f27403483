---
# roles/beacongate/defaults/main.yml has every variable.
beacongate:
  hosts:
    gateway-1.example.com:
    gateway-2.example.com:
  vars:
    beacongate_trusted_proxies: [10.0.0.0/8]
    beacongate_kafka_brokers: ["kafka-1.example.com:9092", "kafka-2.example.com:9092"]
    beacongate_extra_config: |
      [identity]
      domain = "example.com"
