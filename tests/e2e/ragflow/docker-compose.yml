# Likewise. RAGFlow's main file includes the other.
include: [./docker-compose-base.yml]
services:
  ragflow-cpu:
    image: localhost/ragflow
    networks: [ragflow]
