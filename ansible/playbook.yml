---
# ansible-playbook -i INVENTORY ansible/playbook.yml -e beacongate_tarball="$(deploy/package)"
- name: Install or upgrade beacongate
  hosts: beacongate
  become: true
  gather_facts: false
  # One host at a time, and the first failure spares the rest.
  serial: 1
  max_fail_percentage: 0
  roles:
    - beacongate
