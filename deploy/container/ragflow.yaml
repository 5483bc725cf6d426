# Puts Hutch in the place of RAGFlow's executor. It goes after RAGFlow's own Compose file, with
# HUTCH_SOURCE naming this checkout; see docs/ragflow.md. The profile, network, port, variables and
# health check stay RAGFlow's.
services:
  sandbox-executor-manager:
    image: localhost/hutch
    pull_policy: never
    build:
      context: ${HUTCH_SOURCE:?must name the checkout of Hutch}
      dockerfile: Containerfile
    environment:
      - HUTCH_ISOLATION=${HUTCH_ISOLATION:-gvisor}
    # Keeps added packages, and takes away Docker's socket.
    volumes: !override
      - hutch:/var/lib/hutch
    privileged: false
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges
      # The default profiles forbid making namespaces, or mounting in them.
      - seccomp=${HUTCH_SOURCE}/deploy/container/seccomp.json
      - apparmor=${HUTCH_APPARMOR_PROFILE:-unconfined}
      # Linux mounts a sandbox's /proc only if no part of the container's is covered.
      - systempaths=unconfined
    # Around all runs together. Each run's own limits are soft; see docs/containers.md.
    mem_limit: ${HUTCH_CONTAINER_MEMORY:-4g}
    pids_limit: 8192
    stop_grace_period: 90s

volumes:
  hutch:
