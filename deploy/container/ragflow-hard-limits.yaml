# Goes after ragflow.yaml, to have the kernel enforce each run's limits. It needs cgroup v2.
services:
  sandbox-executor-manager:
    # Root and its capabilities last only until the entry point has started Hutch.
    user: "0:0"
    cap_add: [CHOWN, SETGID, SETUID]
    entrypoint: [/usr/lib/hutch/delegate-cgroup.sh]
    command: [serve]
    cgroup: private
    security_opt:
      # Docker 28 or newer. Podman's word for it is unmask=/sys/fs/cgroup.
      - ${HUTCH_WRITABLE_CGROUPS:-writable-cgroups=true}
