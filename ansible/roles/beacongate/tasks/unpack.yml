---
- name: Verify the tarball
  ansible.builtin.command:
    argv: [sha256sum, --check, "{{ beacongate_tarball | basename }}.sha256"]
    chdir: "{{ beacongate_tarball | realpath | dirname }}"
  delegate_to: localhost
  become: false
  changed_when: false

- name: Unpack it, unless that has been done
  vars:
    beacongate_checksum: "{{ beacongate_tarball | realpath }}.sha256"
  block:
    # A release in use is never written over: there would be nothing to roll back to.
    - name: Refuse another build under a version that is installed
      ansible.builtin.stat:
        path: "{{ beacongate_release }}/tarball.sha256"
      register: beacongate_unpacked
      failed_when: >-
        beacongate_unpacked.stat.exists
        and beacongate_unpacked.stat.checksum != lookup('file', beacongate_checksum, rstrip=false) | hash('sha1')

    - name: Create the release's folder
      ansible.builtin.file:
        path: "{{ beacongate_release }}"
        state: directory
        mode: "0755"
      when: not beacongate_unpacked.stat.exists

    - name: Unpack the tarball
      ansible.builtin.unarchive:
        src: "{{ beacongate_tarball | realpath }}"
        dest: "{{ beacongate_release }}"
        extra_opts: [--strip-components=1]
      when: not beacongate_unpacked.stat.exists

    - name: Mark the release as whole
      ansible.builtin.copy:
        src: "{{ beacongate_checksum }}"
        dest: "{{ beacongate_release }}/tarball.sha256"
        mode: "0644"
      when: not beacongate_unpacked.stat.exists
