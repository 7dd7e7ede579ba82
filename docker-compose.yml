# The whole pipeline, a container for each service:  docker compose up
# Then open the console at http://127.0.0.1:8085, and sign in with demo-admin-key.
# More payment consumers:                            docker compose up --scale payment=3
# With Prometheus, Grafana, Jaeger and a Kafka UI:
#   PAYONCE_OTLP_ENDPOINT=http://jaeger:4318 docker compose --profile observe up
#
# Ports are published on loopback only. The keys and the password below are for
# trying it out; set your own in the environment or in a .env file.
name: payonce

x-settings: &settings
  PAYONCE_BROKERS: kafka:19092
  PAYONCE_REGISTRY: http://registry:8081
  PAYONCE_DATABASE: postgres://payonce:${POSTGRES_PASSWORD:-payonce}@postgres:5432/payonce?sslmode=disable
  PAYONCE_PROVIDER_URL: http://provider:8080
  PAYONCE_PROVIDER_WEBHOOK_SECRET: ${PAYONCE_PROVIDER_WEBHOOK_SECRET:-demo-webhook-secret}
  PAYONCE_RETRY_DELAYS: ${PAYONCE_RETRY_DELAYS:-2s,6s}
  PAYONCE_API_KEY: ${PAYONCE_API_KEY:-demo-api-key}
  PAYONCE_ADMIN_KEY: ${PAYONCE_ADMIN_KEY:-demo-admin-key}
  PAYONCE_OTLP_ENDPOINT: ${PAYONCE_OTLP_ENDPOINT:-}
  PAYONCE_LISTEN: 0.0.0.0:8080

x-image: &image
  build: .
  pull_policy: build # so that `up` builds again after an edit
  environment: *settings

x-service: &service
  <<: *image
  restart: unless-stopped
  stop_grace_period: 30s # longer than --shutdown-grace
  healthcheck:
    test: [CMD, /payonce, health]
    interval: 3s
    timeout: 6s
    retries: 5
    start_period: 60s
  depends_on:
    setup: {condition: service_completed_successfully}
    provider: {condition: service_healthy}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Setting any KAFKA_ variable discards all of the image's defaults.
    environment:
      CLUSTER_ID: cGF5b25jZS1jb21wb3NlIQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,CONTROLLER://:19093,HOST://:9092
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # A crashed service's transaction holds readers up until this check finds it.
      KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
      # A stopped service keeps its position for as long as any topic keeps records.
      KAFKA_OFFSETS_RETENTION_MINUTES: 527040
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 15s
      retries: 6
      start_period: 60s

  registry:
    image: confluentinc/cp-schema-registry:8.3.0
    restart: unless-stopped
    ports: ["127.0.0.1:8081:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
    healthcheck:
      test: [CMD, ub, sr-ready, localhost, "8081", "10"]
      interval: 10s
      timeout: 15s
      retries: 6
      start_period: 60s
    depends_on:
      kafka: {condition: service_healthy}

  postgres:
    image: postgres:17.11
    restart: unless-stopped
    command: [postgres, -c, max_connections=300] # room to scale the services
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: payonce
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-payonce}
    healthcheck:
      # Over TCP, because the server that runs during the first start has none.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, payonce]
      interval: 3s
      timeout: 5s
      retries: 5
      start_period: 60s

  setup:
    <<: *image
    command: [setup]
    depends_on:
      kafka: {condition: service_healthy}
      registry: {condition: service_healthy}
      postgres: {condition: service_healthy}

  provider:
    <<: *service
    command:
      - provider
      - --provider-data
      - /data
      - --provider-latency=50ms
      - --provider-public-url=http://127.0.0.1:8090 # for the customer's browser
      - --webhook-url=http://payment:8080/v1/provider/webhooks
    ports: ["127.0.0.1:8090:8080"]
    volumes: ["provider:/data"]
    depends_on: {}

  order:
    <<: *service
    command: [order]
    ports: ["127.0.0.1:8080:8080"]

  payment: # publishes no port, so that it can be scaled
    <<: *service
    command: [payment]

  retry-0:
    <<: *service
    command: [retry, --consumers, retry-0]

  retry-1:
    <<: *service
    command: [retry, --consumers, retry-1]

  dlq:
    <<: *service
    command: [retry, --consumers, dlq]
    ports: ["127.0.0.1:8083:8080"]

  audit:
    <<: *service
    command: [audit, --serve, --orders-url, "http://order:8080", --retry-url, "http://dlq:8080"]
    ports: ["127.0.0.1:8084:8080"]

  console:
    <<: *service
    command:
      - console
      - --orders-url=http://order:8080
      - --payment-url=http://payment:8080
      - --retry-url=http://dlq:8080
      - --audit-url=http://audit:8080
      - --mock-url=http://provider:8080
    ports: ["127.0.0.1:8085:8080"]

  gateway:
    <<: *service
    command: [gateway]
    ports: ["127.0.0.1:8086:8080"]

  notify:
    <<: *service
    profiles: [notify] # it needs your shop: see docs/webhooks.md
    command: [notify]
    extra_hosts: ["host.docker.internal:host-gateway"]
    environment:
      <<: *settings
      PAYONCE_WEBHOOK_URL: ${PAYONCE_WEBHOOK_URL:-}
      PAYONCE_WEBHOOK_SECRET: ${PAYONCE_WEBHOOK_SECRET:-}
      PAYONCE_WEBHOOK_ALLOW_HTTP: ${PAYONCE_WEBHOOK_ALLOW_HTTP:-}

  traffic:
    <<: *image
    command: [load, --url, "http://order:8080", --dead-letters-url, "http://dlq:8080", --rate, "5"]
    restart: "no" # it sends orders without end, so it must not come back after a reboot
    depends_on:
      order: {condition: service_healthy}
      dlq: {condition: service_healthy}

  prometheus:
    profiles: [observe]
    image: prom/prometheus:v3.12.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro"]

  grafana:
    profiles: [observe]
    image: grafana/grafana:12.4.2
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/payonce.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"

  jaeger:
    profiles: [observe]
    image: cr.jaegertracing.io/jaegertracing/jaeger:2.19.0
    ports: ["127.0.0.1:16686:16686"]

  kafka-ui:
    profiles: [observe]
    image: ghcr.io/kafbat/kafka-ui:v1.5.0
    ports: ["127.0.0.1:8088:8080"]
    environment:
      KAFKA_CLUSTERS_0_NAME: payonce
      KAFKA_CLUSTERS_0_BOOTSTRAPSERVERS: kafka:19092
      KAFKA_CLUSTERS_0_SCHEMAREGISTRY: http://registry:8081
      KAFKA_CLUSTERS_0_READONLY: "true"
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8080/actuator/health"]
      interval: 10s
      start_period: 90s
    depends_on:
      registry: {condition: service_healthy}

volumes:
  kafka:
  postgres:
  provider:
