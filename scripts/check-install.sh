#!/usr/bin/env bash
# Installs the last commit from its git URL and from this machine's release archive, and runs each
# with the checkout gone. Also compiles for Windows. Needs GoReleaser.
set -euo pipefail

name=payonce

fail() {
  echo "check-install.sh: $*" >&2
  exit 1
}

command -v goreleaser >/dev/null || fail "GoReleaser is needed, to build the archives: install it"

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export GOWORK=off
os=$(go env GOHOSTOS)
arch=$(go env GOHOSTARCH)

echo "== Build"
git clone --quiet "file://$root" clone
GOBIN=$work/installed go install -C clone "./cmd/$name"
make -C clone snapshot
mv clone/bin/release release
CGO_ENABLED=0 GOOS=windows GOARCH=amd64 go build -C clone -trimpath -o "$work/$name.exe" "./cmd/$name"
rm -rf clone

echo "== From the git URL"
"installed/$name" demo --orders 100 --listen 127.0.0.1:0

echo "== From the archive"
sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
(cd release && "${sum[@]}" -c checksums.txt)
folder=$(basename release/*_"${os}_$arch".tar.gz .tar.gz)
version=$(cut -d _ -f 2 <<<"$folder")
tar -xzf "release/$folder.tar.gz"
printed=$("$folder/$name" --version)
[[ $printed == "$name $version" ]] || fail "--version prints '$printed'"
[[ $(go version -m "$folder/$name") == *CGO_ENABLED=0* ]] || fail "the binary is not static"
"$folder/$name" demo --orders 100 --listen 127.0.0.1:0

echo "Both installs work."
