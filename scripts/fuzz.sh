#!/usr/bin/env bash
# Runs every fuzz target, since `go test -fuzz` takes only one.
# Usage: scripts/fuzz.sh [TIME [PACKAGE...]]    FUZZ_JOBS says how many run at once.
set -euo pipefail
cd "$(dirname "$0")/.."

export FUZZ_TIME=${1:-5m}
packages=("${@:2}")

fuzz() {
  local output
  if output=$(go test "$1" -run '^$' -fuzz "^$2\$" -fuzztime "$FUZZ_TIME" -parallel 1 2>&1); then
    echo "ok    $1 $2 $(grep -o 'execs: [0-9]*' <<<"$output" | tail -n 1)"
  else
    printf 'FAIL  %s %s\n%s\n' "$1" "$2" "$(grep -v '^fuzz: elapsed' <<<"$output")"
    return 1
  fi
}
export -f fuzz

go test -list '^Fuzz' "${packages[@]:-./...}" |
  awk '/^Fuzz/ { found[n++] = $1 } /^ok/ { while (n) print $2, found[--n] }' |
  xargs -n 2 -P "${FUZZ_JOBS:-$(getconf _NPROCESSORS_ONLN)}" bash -c 'fuzz "$@"' _
