#!/usr/bin/env bash
# The part of .ci/run that only computes, and so can use the time that the tests leave idle:
# a build with the given arguments, to fill the cache, and then the Go linter. Start it with setsid.
set -euo pipefail

# Linux shares the CPU out by session first, unless it was built without that.
[[ ! -w /proc/self/autogroup ]] || echo 19 >/proc/self/autogroup || true
renice -n 19 -p $$ >/dev/null

lint() { golangci-lint run --timeout 40m ./...; }

go build "$@"
lint
if [[ -d bench ]]; then
  (cd bench && lint)
  (cd bench/dbos && go vet ./... && lint)
  (cd bench/river && go vet ./... && lint)
fi
