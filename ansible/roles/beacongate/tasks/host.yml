---
- name: Install the packages
  ansible.builtin.apt:
    name: "{{ beacongate_packages }}"
    cache_valid_time: 86400
  when: beacongate_packages | length > 0

- name: Look for the user
  ansible.builtin.getent:
    database: passwd
    key: "{{ beacongate_user }}"
    fail_key: false

# logind's RemoveIPC spares a system user's files in /dev/shm, where PHP pools have their sockets.
- name: Create the user
  ansible.builtin.user:
    name: "{{ beacongate_user }}"
    system: true
    home: "{{ beacongate_prefix }}/var/lib/beacongate"
    create_home: false
    shell: /usr/sbin/nologin
  when: not ansible_facts.getent_passwd[beacongate_user]

- name: Create the folders
  ansible.builtin.file:
    path: "{{ beacongate_prefix }}{{ item.path }}"
    state: directory
    owner: "{{ item.owner }}"
    mode: "{{ item.mode }}"
  loop:
    - {path: /etc/beacongate, owner: root, mode: "0755"}
    - {path: /run/beacongate, owner: "{{ beacongate_user }}", mode: "0700"}
    - {path: /var/lib/beacongate, owner: "{{ beacongate_user }}", mode: "0700"}
    - {path: /var/log/beacongate, owner: root, mode: "0750"}
  loop_control:
    label: "{{ item.path }}"
