#!/usr/bin/env bash
# Builds an archive with a static binary for each target, and their checksums.
set -euo pipefail

name=payonce

usage() {
  cat <<'USAGE'
Usage: scripts/release.sh VERSION [TARGET...]

  VERSION  what --version prints, such as v1.0.0
  TARGET   linux/amd64, linux/arm64, darwin/amd64 or darwin/arm64 (default: all four)

The archives and checksums.txt go to RELEASE_DIR (default: bin/VERSION).
USAGE
}

die() {
  echo "release.sh: $*" >&2
  exit 1
}

case ${1:-} in -h | --help | help) usage && exit ;; esac
(($#)) || { usage >&2 && exit 2; }
version=$1
shift
[[ $version =~ ^v?[0-9][0-9A-Za-z.+-]*$ ]] || die "VERSION must look like v1.0.0, not '$version'"
(($#)) || set -- linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
for target; do
  [[ $target =~ ^(linux|darwin)/(amd64|arm64)$ ]] || die "there is no target '$target': see 'scripts/release.sh help'"
done

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
out=${RELEASE_DIR:-$root/bin/$version}
mkdir -p "$out"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

for target; do
  folder=${name}_${version}_${target/\//_}
  mkdir -p "$stage/$folder"
  GOWORK=off CGO_ENABLED=0 GOOS=${target%/*} GOARCH=${target#*/} \
    go build -C "$root" -trimpath -ldflags "-s -w -X main.version=$version" -o "$stage/$folder/$name" "./cmd/$name"
  cp "$root/LICENSE" "$stage/$folder/"
  # The variable keeps macOS's tar from adding ._ files.
  COPYFILE_DISABLE=1 tar -czf "$out/$folder.tar.gz" -C "$stage" "$folder"
  echo "$out/$folder.tar.gz"
done

sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
(cd "$out" && "${sum[@]}" "${name}_${version}"_*.tar.gz >checksums.txt)
