---
beacongate_tarball_pattern: '^beacongate-([\w.+-]+)-linux-\w+\.tar\.gz$'
beacongate_version: "{{ beacongate_tarball | basename | regex_replace(beacongate_tarball_pattern, '\\1') }}"
beacongate_home: "{{ beacongate_prefix }}/opt/beacongate"
beacongate_release: "{{ beacongate_home }}/releases/{{ beacongate_version }}"
beacongate_etc: "{{ beacongate_prefix }}/etc/beacongate"

# The binary finds the admin listener and its token in the config, so this follows a change of either.
beacongate_ask_status:
  - "{{ beacongate_home }}/current/bin/beacongate"
  - status
  - --json
  - --config
  - "{{ beacongate_etc }}/beacongate.toml"

beacongate_supervisorctl: [supervisorctl, --configuration, "{{ beacongate_prefix }}/etc/supervisor/supervisord.conf"]
beacongate_managers:
  supervisord:
    source: supervisord/beacongate.conf
    dest: /etc/supervisor/conf.d/beacongate.conf
    pid: "{{ beacongate_supervisorctl + ['pid', 'beacongate'] }}"
    # This restarts the gateway if its program file has changed.
    reread: "{{ beacongate_supervisorctl + ['update', 'beacongate'] }}"
    start: "{{ beacongate_supervisorctl + ['start', 'beacongate'] }}"
    reload: "{{ beacongate_supervisorctl + ['signal', 'HUP', 'beacongate'] }}"
    stop: "{{ beacongate_supervisorctl + ['stop', 'beacongate'] }}"
  systemd:
    source: systemd/beacongate.service
    dest: /etc/systemd/system/beacongate.service
    pid: [systemctl, show, --property=MainPID, --value, beacongate]
    reread: [systemctl, daemon-reload]
    start: [systemctl, enable, --now, beacongate]
    reload: [systemctl, reload, beacongate]
    stop: [systemctl, stop, beacongate]
beacongate_manager: "{{ beacongate_managers[beacongate_service_manager] }}"

beacongate_stop_wait: "{{ beacongate_stop_delay | int + beacongate_drain_timeout | int + 40 }}"
# `maxMessageSize` in deploy/rsyslog/beacongate.conf.
beacongate_message_size: 131072
# The files that a release brings for other programs, but for rsyslog's. The service's comes last.
beacongate_host_files:
  - {source: tmpfiles/beacongate.conf, dest: /etc/tmpfiles.d/beacongate.conf}
  - {source: logrotate/beacongate, dest: /etc/logrotate.d/beacongate, is_for_rsyslog: true}
  - {source: "{{ beacongate_manager.source }}", dest: "{{ beacongate_manager.dest }}"}
