---
# Puts `beacongate_wanted`, a release and a config, into service. A rollback is this too, with the previous pair.
- name: Put the config in place
  ansible.builtin.copy:
    src: "{{ beacongate_etc }}/{{ beacongate_wanted.config }}"
    dest: "{{ beacongate_etc }}/beacongate.toml"
    remote_src: true
    group: "{{ beacongate_group }}"
    mode: "0640"
  diff: false
  when: beacongate_is_switch

- name: Point the link at the release
  ansible.builtin.file:
    path: "{{ beacongate_home }}/current"
    src: "{{ beacongate_wanted.release }}"
    state: link
    follow: false
  when: beacongate_is_switch

- name: Reload
  when: beacongate_is_switch and beacongate_was_running
  block:
    - name: See which server answers
      ansible.builtin.command:
        argv: "{{ beacongate_ask_status }}"
      register: beacongate_before
      changed_when: false
      # With a new admin address or token, none does yet.
      failed_when: false

    - name: Signal the master
      ansible.builtin.command:
        argv: "{{ beacongate_manager.reload }}"
      changed_when: true

    # A reload that fails leaves the old server ready, so readiness alone proves nothing.
    - name: Wait for a new server to be ready
      ansible.builtin.command:
        argv: "{{ beacongate_ask_status }}"
      register: beacongate_after
      changed_when: false
      until: >-
        beacongate_after.rc == 0
        and (beacongate_after.stdout | from_json).ready
        and (beacongate_before.rc != 0
             or (beacongate_before.stdout | from_json).pid != (beacongate_after.stdout | from_json).pid)
      retries: "{{ beacongate_tries }}"
      delay: 1

- name: Read the release's files for other programs
  ansible.builtin.slurp:
    src: "{{ beacongate_wanted.release }}/deploy/{{ item.source }}"
  loop: "{{ beacongate_host_files }}"
  loop_control:
    label: "{{ item.source }}"
  when: beacongate_rsyslog | bool or item.is_for_rsyslog is not defined
  register: beacongate_shipped

- name: Install them
  ansible.builtin.template:
    src: host_file.j2
    dest: "{{ beacongate_prefix }}{{ item.item.dest }}"
    mode: "0644"
    validate: "{{ item.item.validate | default(omit) }}"
  loop: "{{ beacongate_shipped.results | selectattr('content', 'defined') }}"
  loop_control:
    label: "{{ item.item.dest }}"
  register: beacongate_installed

# Not a handler, so that a failure in it is rolled back too.
- name: Have the service manager read its file  # noqa: no-handler
  ansible.builtin.command:
    argv: "{{ beacongate_manager.reread }}"
  changed_when: true
  when: not beacongate_was_running or beacongate_installed.results[-1] is changed

- name: Start the gateway
  ansible.builtin.command:
    argv: "{{ beacongate_manager.start }}"
  changed_when: true
  when: not beacongate_was_running

- name: Wait for the release to be ready
  ansible.builtin.command:
    argv: "{{ beacongate_ask_status }}"
  register: beacongate_status
  changed_when: false
  until: >-
    beacongate_status.rc == 0
    and (beacongate_status.stdout | from_json).ready
    and (beacongate_status.stdout | from_json).binary.split('/')[-3] == beacongate_wanted.release | basename
  retries: "{{ beacongate_tries }}"
  delay: 1
