---
# The link `rollback` exists only during a switch. If a run is cut short, the next finds it, and so knows that
# `current` is unproven.
- name: See what is installed
  ansible.builtin.stat:
    path: "{{ item }}"
  loop:
    - "{{ beacongate_home }}/current"
    - "{{ beacongate_home }}/rollback"
    - "{{ beacongate_etc }}/beacongate.toml"
  register: beacongate_found

- name: See whether the gateway runs
  ansible.builtin.command:
    argv: "{{ beacongate_manager.pid }}"
  register: beacongate_master
  changed_when: false
  # supervisorctl fails for a program that is stopped or unknown.
  failed_when: beacongate_master.stdout is not search('^\d+$|No such process')

- name: Switch, or roll back
  vars:
    beacongate_current: "{{ beacongate_found.results[0].stat }}"
    beacongate_rollback: "{{ beacongate_found.results[1].stat }}"
    beacongate_config: "{{ beacongate_found.results[2].stat }}"
    beacongate_was_running: "{{ beacongate_master.stdout | int > 0 }}"
    beacongate_previous: "{{ beacongate_rollback.lnk_source | default(beacongate_current.lnk_source) | default('') }}"
    beacongate_is_switch: >-
      {{ beacongate_rollback.exists
         or beacongate_current.lnk_target | default('') != beacongate_release
         or beacongate_config.checksum | default('') != beacongate_candidate.checksum }}
    beacongate_can_roll_back: "{{ beacongate_is_switch and beacongate_config.exists and beacongate_previous != '' }}"
  block:
    - name: Keep the config in use
      ansible.builtin.copy:
        src: "{{ beacongate_etc }}/beacongate.toml"
        dest: "{{ beacongate_etc }}/previous.toml"
        remote_src: true
        mode: "0600"
      diff: false
      when: beacongate_can_roll_back and not beacongate_rollback.exists

    - name: Note the release in use
      ansible.builtin.file:
        path: "{{ beacongate_home }}/rollback"
        src: "{{ beacongate_previous }}"
        state: link
      when: beacongate_can_roll_back

    - name: Try the new release and config
      block:
        # First, because rsyslog truncates what is longer than its limit.
        - name: Prepare rsyslog for the new release
          ansible.builtin.include_tasks: rsyslog.yml
          vars:
            beacongate_wanted: {release: "{{ beacongate_release }}"}
          when: beacongate_rsyslog | bool

        - name: Activate the new release and config
          ansible.builtin.include_tasks: activate.yml
          vars:
            beacongate_wanted: {release: "{{ beacongate_release }}", config: candidate.toml}
            beacongate_tries: "{{ beacongate_ready_tries }}"
      rescue:
        - name: Stop a gateway that never served
          ansible.builtin.command:
            argv: "{{ beacongate_manager.stop }}"
          changed_when: true
          failed_when: false
          when: not beacongate_was_running

        - name: Activate the previous release and config
          ansible.builtin.include_tasks: activate.yml
          vars:
            beacongate_wanted: {release: "{{ beacongate_previous }}", config: previous.toml}
            # The master may first spend a minute on a server that hangs as it starts.
            beacongate_tries: "{{ beacongate_ready_tries | int + 60 }}"
          when: beacongate_can_roll_back

        - name: Give rsyslog the previous release's file
          ansible.builtin.include_tasks: rsyslog.yml
          vars:
            beacongate_wanted: {release: "{{ beacongate_previous }}"}
          when: beacongate_can_roll_back and beacongate_rsyslog | bool

        - name: Note the failure
          ansible.builtin.set_fact:
            beacongate_has_failed: true

    - name: End the switch
      ansible.builtin.file:
        path: "{{ beacongate_home }}/rollback"
        state: absent
      when: beacongate_can_roll_back

    - name: Spare the other hosts
      ansible.builtin.fail:
        msg: >-
          {{ beacongate_version }} did not become ready: see the failed task above, and the gateway's log.
          {{ 'Rolled back to ' ~ beacongate_previous | basename ~ '.' if beacongate_can_roll_back else '' }}
      when: beacongate_has_failed | default(false)
