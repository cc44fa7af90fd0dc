---
# Keeps a host's GPUs as stated, and reports a change only when there is one. --check is a dry run.
# Usage: LANEYARD_URL=... LANEYARD_TOKEN=... ansible-playbook playbook.yaml -e gpus=4
- name: Compose GPUs
  hosts: localhost
  gather_facts: false
  vars:
    composition: inference
    host: node-1
    gpus: 2
    state: present
    url: "{{ lookup('env', 'LANEYARD_URL') }}/api/v1/compositions/{{ composition | urlencode }}"
    dry_run: "dry_run={{ ansible_check_mode }}"
  module_defaults:
    ansible.builtin.uri:
      headers: {Authorization: "Bearer {{ lookup('env', 'LANEYARD_TOKEN') }}"}
      timeout: 60
  tasks:
    - name: Read it as it is
      ansible.builtin.uri:
        url: "{{ url }}"
        status_code: [200, 404]
      check_mode: false
      register: before

    - name: Create or resize it, and wait until it is ready
      when: state == "present"
      ansible.builtin.uri:
        url: "{{ url }}?wait=30s&{{ dry_run }}"
        method: PUT
        body_format: json
        body: {hosts: ["{{ host }}"], devices: [{kind: gpu, count: "{{ gpus }}"}]}
      check_mode: false
      register: after
      until: after.status not in [-1, 202, 429, 503]
      retries: 20
      changed_when: after.status == 200 and after.json.revision != before.json.revision | default(0)

    - name: Decompose it, and wait until it has gone
      when: state == "absent" and before.status == 200
      ansible.builtin.uri:
        url: "{{ url }}?wait=30s&{{ dry_run }}"
        method: DELETE
        status_code: [200, 204]
      check_mode: false
      register: after
      until: after.status not in [-1, 202, 429, 503]
      retries: 20
      changed_when: true
