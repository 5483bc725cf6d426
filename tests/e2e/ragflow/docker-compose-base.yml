# A stand-in for RAGFlow's file of this name, with what its executor's service is given there.
services:
  sandbox-executor-manager:
    profiles: [sandbox]
    image: localhost/the-executor
    privileged: true
    security_opt: ["no-new-privileges:true"]
    volumes: ["/var/run/docker.sock:/var/run/docker.sock"]
    networks: [ragflow]
    ports: ["127.0.0.1:9385:9385"]
    env_file: .env
    environment:
      - SANDBOX_EXECUTOR_MANAGER_POOL_SIZE=1
      - SANDBOX_BASE_PYTHON_IMAGE=localhost/the-executors-python
      - SANDBOX_MAX_MEMORY=256m
      - SANDBOX_TIMEOUT=60s
    healthcheck:
      test: [CMD, curl, "http://localhost:9385/healthz"]
      interval: 10s
    restart: unless-stopped

networks:
  ragflow:
    driver: bridge
