#!/usr/bin/env bash
# Installs the last commit from its git URL and from this machine's release archive, and runs each
# with the checkout gone. Also compiles for Windows.
set -euo pipefail

name=payonce
version=v0.0.0-check

fail() {
  echo "check-install.sh: $*" >&2
  exit 1
}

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
RELEASE_DIR=$work/release clone/scripts/release.sh "$version" "$os/$arch"
CGO_ENABLED=0 GOOS=windows GOARCH=amd64 go build -C clone -trimpath -o "$work/$name.exe" "./cmd/$name"
rm -rf clone

echo "== From the git URL"
"installed/$name" demo --orders 100 --listen 127.0.0.1:0

echo "== From the archive"
sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
(cd release && "${sum[@]}" -c checksums.txt)
folder=${name}_${version}_${os}_$arch
tar -xzf "release/$folder.tar.gz"
printed=$("$folder/$name" --version)
[[ $printed == "$name $version" ]] || fail "--version prints '$printed'"
[[ $(go version -m "$folder/$name") == *CGO_ENABLED=0* ]] || fail "the binary is not static"
"$folder/$name" demo --orders 100 --listen 127.0.0.1:0

echo "Both installs work."
