# `make .env` writes the secrets that this needs. docs/reference/deploying.md has the rest.

name: gramway

x-service: &service
  restart: unless-stopped
  init: true
  logging: {driver: local}  # The default driver never rotates its files.

x-gramway: &gramway
  <<: *service
  env_file: [{path: gramway.env, required: false}]  # GRAMWAY_*, OTEL_* and HF_* variables.
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  stop_grace_period: 60s  # 20 s to drain, and time to write out prefixes and spans.

x-shared: &shared
  GRAMWAY_REDIS: redis://:${REDIS_PASSWORD:?run make .env}@redis

x-worker: &worker
  <<: *gramway
  environment: *shared
  volumes: [models:/models]
  depends_on:
    redis: {condition: service_healthy}

x-redis: &redis
  <<: *service
  image: redis:8.2-alpine
  configs: [redis.conf]
  environment:
    REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
  healthcheck:
    test: redis-cli ping | grep -q PONG
    interval: 5s

services:
  gateway:
    <<: *gramway
    image: gramway-gateway
    pull_policy: build
    build: {context: ., target: gateway}
    ports: ["${GATEWAY_ADDRESS:-127.0.0.1:8000}:8000"]
    volumes: [files:/data]
    environment:
      <<: *shared
      GRAMWAY_STORE: redis://:${REDIS_PASSWORD:?run make .env}@store
      GRAMWAY_API_KEY: ${GRAMWAY_API_KEY:?run make .env}
    depends_on:
      redis: {condition: service_healthy}
      store: {condition: service_healthy}

  worker:
    <<: *worker
    scale: ${CPU_WORKERS:-1}
    image: gramway-worker-cpu
    pull_policy: build
    build: {context: ., target: worker-cpu}

  worker-cuda:
    <<: *worker
    profiles: [cuda]
    image: gramway-worker-cuda
    pull_policy: build
    build: {context: ., target: worker-cuda, args: [CUDA_ARCHITECTURES]}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  # The queue is apart from the stored responses, so that no other prompt reaches the disk.
  redis:
    <<: *redis
    # Room for each gateway's --max-queue-bytes, and as much again for events.
    command: [redis-server, /redis.conf, --maxmemory, "${QUEUE_MAXMEMORY:-2gb}"]

  store:
    <<: *redis
    # Twice --max-store-bytes.
    command: [redis-server, /redis.conf, --maxmemory, "${STORE_MAXMEMORY:-2gb}", --appendonly, "yes"]
    volumes: [responses:/data]

  prometheus:
    <<: *service
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    ports: [127.0.0.1:9090:9090]
    secrets: [api_key]
    volumes:
      - ./deploy/monitoring/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  jaeger:
    <<: *service
    profiles: [monitoring]
    image: jaegertracing/jaeger:2.10.0
    ports: [127.0.0.1:16686:16686]

  grafana:
    <<: *service
    profiles: [monitoring]
    image: grafana/grafana:12.1.1
    ports: [127.0.0.1:3000:3000]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/gramway.json
    volumes:
      - ./deploy/monitoring/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana

configs:
  redis.conf:
    content: |
      requirepass "${REDIS_PASSWORD:?run make .env}"
      save ""
      maxmemory-policy noeviction

secrets:
  api_key: {environment: GRAMWAY_API_KEY}

volumes:
  models:
  responses:
  files:
  prometheus:
  grafana:
