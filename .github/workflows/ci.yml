name: CI

on:
  push:
    branches: [main]
  pull_request:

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
          - {name: Install, run: scripts/check-install.sh}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: ${{ matrix.run }}

  compose:
    name: Docker Compose
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - run: docker compose up --build --wait --wait-timeout 600
      - run: scripts/smoke.sh
      - if: failure()
        run: docker compose logs --tail 200
      - if: always()
        run: docker compose down --volumes
