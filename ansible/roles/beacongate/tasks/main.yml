---
- name: Check the variables
  ansible.builtin.assert:
    that:
      - beacongate_tarball | basename is match(beacongate_tarball_pattern)
      - beacongate_service_manager in ['supervisord', 'systemd']
    fail_msg: beacongate_tarball must be what deploy/package printed, and the service manager supervisord or systemd
    quiet: true

- name: Prepare the host
  ansible.builtin.import_tasks: host.yml

- name: Unpack the release
  ansible.builtin.import_tasks: unpack.yml

# Beside the config in use, because relative paths start there.
- name: Write the candidate config
  ansible.builtin.template:
    src: "{{ beacongate_config_template }}"
    dest: "{{ beacongate_etc }}/candidate.toml"
    group: "{{ beacongate_group }}"
    mode: "0640"
  register: beacongate_candidate
  # It may hold passwords.
  diff: false

- name: Check the candidate with the new release, as the gateway's user
  ansible.builtin.command:
    argv:
      - runuser
      - --user={{ beacongate_user }}
      - --
      - "{{ beacongate_release }}/bin/beacongate"
      - check
      - --config={{ beacongate_etc }}/candidate.toml
    chdir: /
  changed_when: false

# rsyslog keeps the first value that it reads, and would then truncate or escape records.
- name: Refuse a host whose own files set maxMessageSize or the escaping for rsyslog
  ansible.builtin.find:
    paths: ["{{ beacongate_prefix }}/etc", "{{ beacongate_prefix }}/etc/rsyslog.d"]
    patterns: "*.conf"
    excludes: beacongate.conf
    contains: '(?i)[^#]*\b(maxMessageSize|parser\.(escapeControlCharactersOnReceive|spaceLFOnReceive))\s*='
  register: beacongate_rivals
  failed_when: beacongate_rivals.files | selectattr('path', 'search', '/etc/rsyslog\\.(conf$|d/)') | list | length > 0
  when: beacongate_rsyslog | bool

- name: Switch to the release
  ansible.builtin.import_tasks: switch.yml
