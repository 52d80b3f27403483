---
# What deploy/package printed. Its .sha256 file must lie beside it.
beacongate_tarball: ""

# supervisord or systemd
beacongate_service_manager: supervisord
# Made as a system user if there is none of this name.
beacongate_user: beacongate
# That user's group, which may read the config.
beacongate_group: "{{ beacongate_user }}"
# Installed with apt. Add php-cgi for PHP.
beacongate_packages: >-
  {{ ['logrotate']
     + (['rsyslog', 'rsyslog-kafka'] if beacongate_rsyslog | bool else [])
     + (['supervisor'] if beacongate_service_manager == 'supervisord' else []) }}

# True: records go to rsyslog, which keeps a copy and sends them to Kafka. False: they go straight to Kafka.
beacongate_rsyslog: true
beacongate_rsyslog_restart: [systemctl, restart, rsyslog]
beacongate_kafka_brokers: ["127.0.0.1:9092"]

beacongate_listen: ["0.0.0.0:8080"]
beacongate_trusted_proxies: []
# Any address but loopback needs the token.
beacongate_admin_listen: "127.0.0.1:8081"
beacongate_admin_token: ""
beacongate_log_format: text
beacongate_topic: beacon
beacongate_memory_limit: 48MiB
beacongate_spill_limit: 10GiB
# In seconds. The service's stop wait follows from these two.
beacongate_stop_delay: 5
beacongate_drain_timeout: 30
# More tables of TOML: routes, sinks, [identity], [lua], [php.NAME].
beacongate_extra_config: ""
# Or a template of your own, which must have an admin listener.
beacongate_config_template: beacongate.toml.j2

# How many times, a second apart, to ask whether a new server is ready before rolling back.
beacongate_ready_tries: 90

# Goes before every path, for a trial that leaves the system's folders alone.
beacongate_prefix: ""
