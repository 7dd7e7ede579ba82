# shellcheck shell=bash
# Installs what .ci/run needs beside Go, and puts it on the PATH. Sourced.

scratch=$(mktemp -d)
chmod 755 "$scratch" # PostgreSQL runs as another user
tools=${XDG_CACHE_HOME:-$HOME/.cache}/payonce/tools
export PATH="$tools/bin:$PATH"

packages=()
need() { command -v "$1" >/dev/null || packages+=("$2"); }
need gcc gcc # for the race detector
need curl curl
need ps procps
need javac default-jdk-headless
need mvn maven
need chromium chromium
need npm npm
python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3 python3-venv)
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || packages+=(postgresql)

as_root=()
[[ $EUID == 0 ]] || as_root=(sudo)
has_pgbouncer() { PATH=$PATH:/usr/sbin pgbouncer --version &>/dev/null; }
if ((${#packages[@]})) || ! command -v promtool >/dev/null || ! has_pgbouncer; then
  "${as_root[@]}" apt-get update -qq
  # Only PgBouncer's libraries, whose names differ between releases. The program is unpacked below.
  has_pgbouncer || mapfile -t -O "${#packages[@]}" packages < <(LC_ALL=C apt-cache depends pgbouncer | awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }')
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

# from_conda FOLDER PACKAGE...
from_conda() {
  command -v micromamba >/dev/null || { echo "install micromamba: it fetches the linters and Helm" >&2; exit 1; }
  micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}
[[ -x $tools/bin/golangci-lint ]] || from_conda "$tools" golangci-lint=2.12.2 shellcheck actionlint docker-compose

# For the chart and the release. They have a folder of their own, so that a machine with the linters gets them too.
[[ -x $tools-deploy/bin/goreleaser ]] ||
  from_conda "$tools-deploy" kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd goreleaser=2.11.2
PATH=$tools-deploy/bin:$PATH

# Stripe's judge of our requests. This version describes dahlia, the API release that provider/stripe pins.
stripe_mock=v0.203.0
go version -m "$tools/bin/stripe-mock" 2>/dev/null | grep -F "$stripe_mock" >/dev/null ||
  GOBIN=$tools/bin go install "github.com/stripe/stripe-mock@$stripe_mock"

# unpack PACKAGE PROGRAM takes one program out of a package. Installing these would start a server.
unpack() {
  (cd "$scratch" && apt-get download -qq "$1" 2>/dev/null && dpkg -x "$1"_*.deb "$1")
  install "$scratch/$1/$2" "$tools/bin/"
}
command -v promtool >/dev/null || unpack prometheus usr/bin/promtool
has_pgbouncer || unpack pgbouncer usr/sbin/pgbouncer

# The judge of the console's accessibility.
(cd "$scratch" && npm pack --silent axe-core@4.14.1 >/dev/null && tar -xzf axe-core-*.tgz --strip-components=1 package/axe.min.js)

python3 -m venv "$scratch/python"
"$scratch/python/bin/pip" install --quiet --disable-pip-version-check -r e2e/clients/python/requirements-lint.txt
