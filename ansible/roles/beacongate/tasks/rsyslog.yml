---
# Gives rsyslog the file of `beacongate_wanted`. host_file.j2 sees to it that no release lowers the limit on a message.
- name: Read the release's file for rsyslog
  ansible.builtin.slurp:
    src: "{{ beacongate_wanted.release }}/deploy/rsyslog/beacongate.conf"
  register: beacongate_for_rsyslog

- name: Install it
  ansible.builtin.template:
    src: host_file.j2
    dest: "{{ beacongate_prefix }}/etc/rsyslog.d/beacongate.conf"
    mode: "0644"
    validate: rsyslogd -N1 -f %s
  vars:
    item: "{{ beacongate_for_rsyslog }}"
  register: beacongate_rsyslog_file

# Not a handler, so that a failure in it is rolled back too. A run that was cut short may have left only the file.
- name: Restart rsyslog, while the journal holds the records  # noqa: no-handler
  ansible.builtin.command:
    argv: "{{ beacongate_rsyslog_restart }}"
  changed_when: true
  when: beacongate_rsyslog_file is changed or beacongate_rollback.exists or not beacongate_was_running
