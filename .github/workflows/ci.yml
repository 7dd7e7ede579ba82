name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call: # before a release

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  go:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {name: Tests, run: go vet ./... && make test}
          - {name: Rename, run: scripts/check-rename.sh}
          - {name: Install, run: goreleaser check && scripts/check-install.sh}
          # The runner has Helm, but no API server.
          - {name: Chart, run: PAYONCE_TEST_REQUIRE_REAL=1 go test ./e2e -run Chart -skip APIServer}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.x # go.mod would give exactly 1.26.0, without later security fixes
          check-latest: true
      - if: matrix.name == 'Install'
        uses: goreleaser/goreleaser-action@v6
        with:
          version: v2.11.2
          install-only: true
      - name: Allow the user namespaces that Chromium's sandbox needs
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: ${{ matrix.run }}

  compose:
    name: Docker Compose
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      COMPOSE_PROFILES: observe
      PAYONCE_OTLP_ENDPOINT: http://jaeger:4318
    steps:
      - uses: actions/checkout@v5
      - run: docker compose up --scale payment=3 --wait --wait-timeout 600
      - run: scripts/smoke.sh
      - name: Prometheus scrapes each payment process, Grafana has the dashboard, and Jaeger has traces
        timeout-minutes: 3
        run: |
          await() { until curl -fsS "$1" | jq -e "$2"; do sleep 2; done; }
          await http://127.0.0.1:9090/api/v1/targets '.data.activeTargets | all(.health == "up") and (map(select(.labels.service == "payment")) | length == 3)'
          await 'http://127.0.0.1:3000/api/search?type=dash-db' 'length > 0'
          await http://127.0.0.1:16686/api/v3/services '.services | index("payonce-payment")'
        shell: bash
      - if: failure()
        run: docker compose logs --tail 200

  regions:
    name: Docker Compose, two regions
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      COMPOSE_FILE: deploy/regions/docker-compose.yml
    steps:
      - uses: actions/checkout@v5
      - name: Each region's results reach the aggregate
        if: hashFiles(env.COMPOSE_FILE) != '' # the regions are optional
        run: |
          docker compose up --wait --wait-timeout 600
          for region in east west; do
            docker compose exec -T aggregate-kafka /opt/kafka/bin/kafka-console-consumer.sh --bootstrap-server localhost:19092 \
              --include "$region.payments" --from-beginning --max-messages 1 --timeout-ms 180000 \
              --command-property metadata.max.age.ms=2000 >record
            test -s record
          done
      - if: failure()
        run: docker compose logs --tail 200
