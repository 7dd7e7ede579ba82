# Two regions, each with the whole pipeline, mirrored into an aggregate cluster:
#   docker compose -f deploy/regions/docker-compose.yml up
#
# Ports are published on loopback only. The keys and the password below are for
# trying it out; set your own in the environment or in a .env file in this folder.
name: payonce-regions

x-kafka: &kafka
  image: apache/kafka:4.4.0
  restart: unless-stopped
  healthcheck:
    test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
    interval: 10s
    timeout: 15s
    retries: 6
    start_period: 90s

# Setting any KAFKA_ variable discards all of the image's defaults.
x-kafka-settings: &kafka-settings
  KAFKA_NODE_ID: 1
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_LISTENERS: INTERNAL://:19092,CONTROLLER://:19093,HOST://:9092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:19093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
  KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
  KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
  KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS: 1000
  KAFKA_OFFSETS_RETENTION_MINUTES: 527040
  KAFKA_HEAP_OPTS: -Xmx512m

x-postgres: &postgres
  image: postgres:17.11
  restart: unless-stopped
  command: [postgres, -c, max_connections=300]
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

x-settings: &settings
  PAYONCE_REGISTRY: http://registry:8081
  PAYONCE_AGGREGATE_BROKERS: aggregate-kafka:19092
  PAYONCE_RETRY_DELAYS: ${PAYONCE_RETRY_DELAYS:-2s,6s}
  PAYONCE_API_KEY: ${PAYONCE_API_KEY:-demo-api-key}
  PAYONCE_ADMIN_KEY: ${PAYONCE_ADMIN_KEY:-demo-admin-key}
  PAYONCE_LISTEN: 0.0.0.0:8080

x-service: &service
  restart: unless-stopped
  stop_grace_period: 30s # longer than --shutdown-grace
  healthcheck:
    test: [CMD, /payonce, health]
    interval: 3s
    timeout: 6s
    retries: 5
    start_period: 60s

x-east: &east
  build: ../..
  pull_policy: build
  environment:
    <<: *settings
    PAYONCE_REGION: east
    PAYONCE_BROKERS: east-kafka:19092
    PAYONCE_DATABASE: postgres://payonce:${POSTGRES_PASSWORD:-payonce}@east-postgres:5432/payonce?sslmode=disable
    PAYONCE_PROVIDER_URL: http://east-provider:8080
    PAYONCE_ORDERS_URL: http://east-order:8080
    PAYONCE_RETRY_URL: http://east-retry:8080
  depends_on:
    east-setup: {condition: service_completed_successfully}
    east-provider: {condition: service_healthy}

x-west: &west
  build: ../..
  pull_policy: build
  environment:
    <<: *settings
    PAYONCE_REGION: west
    PAYONCE_BROKERS: west-kafka:19092
    PAYONCE_DATABASE: postgres://payonce:${POSTGRES_PASSWORD:-payonce}@west-postgres:5432/payonce?sslmode=disable
    PAYONCE_PROVIDER_URL: http://west-provider:8080
    PAYONCE_ORDERS_URL: http://west-order:8080
    PAYONCE_RETRY_URL: http://west-retry:8080
  depends_on:
    west-setup: {condition: service_completed_successfully}
    west-provider: {condition: service_healthy}

services:
  # --- Shared. Nothing here depends on a region.

  aggregate-kafka:
    <<: *kafka
    ports: ["127.0.0.1:9392:9092"]
    volumes: ["aggregate-kafka:/var/lib/kafka/data"]
    environment:
      <<: *kafka-settings
      CLUSTER_ID: cGF5b25jZS1hZ2dyZWdhdA
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://aggregate-kafka:19092,HOST://127.0.0.1:9392

  # MirrorMaker copies bytes, so the regions must agree on schema ids. The registry keeps its
  # schemas on the aggregate: in a region, they would go down with that region.
  registry:
    image: confluentinc/cp-schema-registry:8.3.0
    restart: unless-stopped
    ports: ["127.0.0.1:8381:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: aggregate-kafka:19092
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
    healthcheck:
      test: [CMD, ub, sr-ready, localhost, "8081", "10"]
      interval: 10s
      timeout: 15s
      retries: 6
      start_period: 60s
    depends_on:
      aggregate-kafka: {condition: service_healthy}

  mirror-maker:
    image: apache/kafka:4.3.2 # the MirrorMaker that e2e/regions tests
    restart: unless-stopped
    command: [/opt/kafka/bin/connect-mirror-maker.sh, /etc/mm2.properties]
    volumes: ["./mm2.properties:/etc/mm2.properties:ro"]
    environment:
      KAFKA_HEAP_OPTS: -Xmx512m
    depends_on:
      aggregate-kafka: {condition: service_healthy}

  # --- East

  east-kafka:
    <<: *kafka
    ports: ["127.0.0.1:9192:9092"]
    volumes: ["east-kafka:/var/lib/kafka/data"]
    environment:
      <<: *kafka-settings
      CLUSTER_ID: cGF5b25jZS1lYXN0LS0tLQ
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://east-kafka:19092,HOST://127.0.0.1:9192

  east-postgres:
    <<: *postgres
    volumes: ["east-postgres:/var/lib/postgresql/data"]

  east-setup:
    <<: *east
    command: [setup]
    depends_on:
      east-kafka: {condition: service_healthy}
      east-postgres: {condition: service_healthy}
      registry: {condition: service_healthy}

  east-provider:
    <<: [*service, *east]
    command: [provider, --provider-data, /data, --provider-latency, 50ms]
    volumes: ["east-provider:/data"]
    depends_on: {}

  east-order:
    <<: [*service, *east]
    command: [order]
    ports: ["127.0.0.1:8180:8080"]

  east-payment:
    <<: [*service, *east]
    command: [payment]

  east-retry:
    <<: [*service, *east]
    command: [retry]
    ports: ["127.0.0.1:8183:8080"]

  east-audit:
    <<: [*service, *east]
    command: [audit, --serve]
    ports: ["127.0.0.1:8184:8080"]

  east-traffic:
    <<: *east
    command: [load, --url, "http://east-order:8080", --dead-letters-url, "http://east-retry:8080", --rate, "5"]
    restart: "no" # it must not come back after a reboot
    depends_on:
      east-order: {condition: service_healthy}
      east-retry: {condition: service_healthy}

  # --- West

  west-kafka:
    <<: *kafka
    ports: ["127.0.0.1:9292:9092"]
    volumes: ["west-kafka:/var/lib/kafka/data"]
    environment:
      <<: *kafka-settings
      CLUSTER_ID: cGF5b25jZS13ZXN0LS0tLQ
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://west-kafka:19092,HOST://127.0.0.1:9292

  west-postgres:
    <<: *postgres
    volumes: ["west-postgres:/var/lib/postgresql/data"]

  west-setup:
    <<: *west
    command: [setup]
    depends_on:
      west-kafka: {condition: service_healthy}
      west-postgres: {condition: service_healthy}
      registry: {condition: service_healthy}

  west-provider:
    <<: [*service, *west]
    command: [provider, --provider-data, /data, --provider-latency, 50ms]
    volumes: ["west-provider:/data"]
    depends_on: {}

  west-order:
    <<: [*service, *west]
    command: [order]
    ports: ["127.0.0.1:8280:8080"]

  west-payment:
    <<: [*service, *west]
    command: [payment]

  west-retry:
    <<: [*service, *west]
    command: [retry]
    ports: ["127.0.0.1:8283:8080"]

  west-audit:
    <<: [*service, *west]
    command: [audit, --serve]
    ports: ["127.0.0.1:8284:8080"]

  west-traffic:
    <<: *west
    command: [load, --url, "http://west-order:8080", --dead-letters-url, "http://west-retry:8080", --rate, "5"]
    restart: "no" # it must not come back after a reboot
    depends_on:
      west-order: {condition: service_healthy}
      west-retry: {condition: service_healthy}

volumes:
  aggregate-kafka:
  east-kafka:
  east-postgres:
  east-provider:
  west-kafka:
  west-postgres:
  west-provider:
