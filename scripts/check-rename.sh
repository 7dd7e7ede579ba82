#!/usr/bin/env bash
# Renames a clone of the last commit, and checks that it builds and passes its tests.
# Arguments go to `go test` in place of ./..., as in: scripts/check-rename.sh ./schemas ./cmd/...
set -euo pipefail

fail() {
  echo "check-rename.sh: $*" >&2
  exit 1
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
if grep -qx 'renamed=true' "$root/scripts/rename.sh"; then
  echo "Skipped: this project has its own name already."
  exit
fi
(($#)) || set -- ./...

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$root" "$work/clone"
cd "$work/clone"

refused() {
  local reason=$1 before output
  shift
  before=$(git status --porcelain)
  if output=$(scripts/rename.sh "$@" 2>&1); then fail "'$*' was not refused"; fi
  [[ $output == *"$reason"* ]] || fail "'$*' was refused without '$reason': $output"
  [[ $(git status --porcelain) == "$before" ]] || fail "'$*' was refused, but changed files"
}

refused 'lower-case letters' example.org/acme/acme-pay
refused 'lower-case letters' example.org/acme/pay AcmePay
refused 'must look like' https://example.org/acme/acmepay
refused 'must not contain' example.org/Payonce/acmepay
refused 'must not contain' example.org/acme/pay payonce2
refused 'keyword' example.org/acme/select
refused 'folder' example.org/acme/docs
refused 'version' example.org/acme/pay/v2
touch notes.txt
refused 'uncommitted' example.org/acme/acmepay
rm notes.txt

# The name has another length than ours, and the path sorts elsewhere among the imports.
scripts/rename.sh vcs.example.org/Acme/shop-payments tillkeeper2
refused 'renamed already' example.org/acme/acmepay

if git grep -Ii payonce -- . ':!LICENSE' || git ls-files | grep -i payonce; then fail "the old name is left in the above"; fi
unformatted=$(gofmt -l .)
[[ -z $unformatted ]] || fail "not formatted: $unformatted"
go vet ./...
[[ ! -d bench ]] || go vet -C bench ./...
go test "$@"
echo "The renamed clone builds and passes its tests."
