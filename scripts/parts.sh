#!/usr/bin/env bash
# Runs real Apache Kafka and PostgreSQL on loopback, without Docker. For development and tests:
# neither asks for a password. Works with bash 3.2, which macOS ships.
set -euo pipefail

usage() {
  cat <<'EOF'
Usage: scripts/parts.sh COMMAND [PART]

  start [PART]   start what is not running, and wait until it is ready
  stop [PART]    shut down cleanly; the data stays
  kill [PART]    crash: SIGKILL for a broker, an immediate stop for PostgreSQL
  standby        start a PostgreSQL standby that streams from the server, on the next port
  failover       crash PostgreSQL, and promote the standby in its place
  status         say what is running; fails unless everything is
  env            print the addresses, for: eval "$(scripts/parts.sh env)"
  clean          end everything and delete the data
  classpath      print Kafka's class path, for its command-line tools

PART is postgres, kafka (every broker), kafka-1, kafka-2 or kafka-3. Without it, all of them.

PARTS_DIR names the set: its data, logs and pids (default: payonce-parts-UID in the temporary folder).
The first `start` reads the settings below and keeps them there, so later commands need only PARTS_DIR.

  PARTS_BROKERS          1 or 3 (default 1)
  PARTS_KAFKA_PORT       first of nine ports; clients use the first three (default 19092)
  PARTS_ADVERTISED_PORT  first of the ports that clients are told to use, for a proxy (default: no proxy)
  PARTS_POSTGRES_PORT    default 15432
  PARTS_KAFKA_FEATURE    a feature level to format the brokers with, such as transaction.version=0
  PARTS_KAFKA_SETTINGS   a file of broker properties, which override the script's own
  PARTS_JAVA_OPTS        default: a small heap and the quick compiler only. For benchmarks: "-Xmx1g"

JAVA_HOME and PARTS_POSTGRES_BIN choose an installation. Kafka's jars are kept in the user's cache folder.
EOF
}

die() {
  echo "parts.sh: $*" >&2
  exit 1
}

pom=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)/deploy/kafka/pom.xml
tmp=${TMPDIR:-/tmp}
dir=${PARTS_DIR:-${tmp%/}/payonce-parts-$(id -u)}
dir=${dir%/}
[[ $dir == /* ]] || dir=$PWD/$dir
ready_timeout=180
settings=(PARTS_BROKERS PARTS_KAFKA_PORT PARTS_ADVERTISED_PORT PARTS_POSTGRES_PORT PARTS_KAFKA_FEATURE PARTS_KAFKA_SETTINGS PARTS_JAVA_OPTS)

# --- Settings

create_settings() {
  : "${PARTS_BROKERS:=1}" "${PARTS_KAFKA_PORT:=19092}" "${PARTS_POSTGRES_PORT:=15432}"
  : "${PARTS_ADVERTISED_PORT:=$PARTS_KAFKA_PORT}" "${PARTS_KAFKA_FEATURE:=}" "${PARTS_KAFKA_SETTINGS:=}"
  : "${PARTS_JAVA_OPTS:=-Xms64m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages}"
  [[ $PARTS_BROKERS == [13] ]] || die "PARTS_BROKERS must be 1 or 3, not '$PARTS_BROKERS'"
  [[ -z $PARTS_KAFKA_SETTINGS || $PARTS_KAFKA_SETTINGS == /* && -r $PARTS_KAFKA_SETTINGS ]] ||
    die "PARTS_KAFKA_SETTINGS must be the absolute path of a file, not '$PARTS_KAFKA_SETTINGS'"
  local name
  for name in PARTS_KAFKA_PORT PARTS_ADVERTISED_PORT PARTS_POSTGRES_PORT; do
    if ! [[ ${!name} =~ ^[1-9][0-9]{3,4}$ ]] || ((${!name} < 1024 || ${!name} > 65527)); then
      die "$name must be a port from 1024 to 65527, not '${!name}'"
    fi
  done
  # `clean` deletes the folder, so it must hold nothing of anyone else's.
  [[ ! -e $dir || -z $(ls -A "$dir") ]] || die "$dir is not empty: set PARTS_DIR to a new folder"
  mkdir -p "$dir"
  chmod 755 "$dir"
  for name in "${settings[@]}"; do echo "$name=${!name}"; done >"$dir/parts.settings"
}

load_settings() {
  [[ -f $dir/parts.settings ]] || die "there are no parts in $dir: run 'scripts/parts.sh start', or set PARTS_DIR"
  [[ -O $dir && -O $dir/parts.settings ]] || die "$dir belongs to another user: set PARTS_DIR to a new folder"
  local name kept
  for name in "${settings[@]}"; do
    kept=$(sed -n "s/^$name=//p" "$dir/parts.settings")
    if [[ $command == start && ${!name:-$kept} != "$kept" ]]; then
      die "$dir was made with $name=$kept: run 'scripts/parts.sh clean' first, or set another PARTS_DIR"
    fi
    printf -v "$name" %s "$kept"
  done
}

# select_parts sets $parts from the command line's PART.
select_parts() {
  local brokers=kafka-1
  ((PARTS_BROKERS == 1)) || brokers="kafka-1 kafka-2 kafka-3"
  case $1 in
    all) parts="$brokers postgres" ;;
    kafka) parts=$brokers ;;
    postgres | kafka-[1-"$PARTS_BROKERS"]) parts=$1 ;;
    *) die "there is no part '$1': choose from postgres kafka $brokers" ;;
  esac
}

# --- Processes

# pid_of prints a running part's pid. Pids are reused, so the process must also name the part's folder.
pid_of() {
  local file=$dir/$1/pid pid
  [[ $1 != postgres ]] || file=$dir/postgres/data/postmaster.pid
  pid=$(head -n 1 "$file" 2>/dev/null) || return 1
  [[ $(ps -ww -o args= -p "$pid" 2>/dev/null) == *"$dir/$1/"* ]] && echo "$pid"
}

running() { pid_of "$1" >/dev/null; }

require_free_port() {
  if (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; then
    die "port $1 is in use: free it, or run 'scripts/parts.sh clean' and set $2"
  fi
}

fail_with_log() {
  tail -n 15 "$dir/$1/log" >&2 || true
  die "$1 $2: see $dir/$1/log"
}

# end_parts BROKER_SIGNAL POSTGRES_SIGNAL
end_parts() {
  local part pid signal deadline=$((SECONDS + 20))
  for part in $parts; do
    signal=$1
    [[ $part != postgres ]] || signal=$2
    if pid=$(pid_of "$part"); then kill "-$signal" "$pid"; fi
  done
  for part in $parts; do
    while pid=$(pid_of "$part"); do
      # The last broker of three has no quorum left to say goodbye to, and would wait for minutes.
      ((SECONDS < deadline)) || kill -KILL "$pid" 2>/dev/null || true
      sleep 0.1
    done
  done
}

# --- Kafka

find_java() {
  java=${JAVA_HOME:+$JAVA_HOME/bin/}java
  local version
  version=$("$java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p') || true
  ((${version:-0} >= 17)) ||
    die "Kafka needs Java 17 or later: install it (apt install default-jre-headless, brew install openjdk) or set JAVA_HOME"
}

fetch_jars() {
  local cache=${XDG_CACHE_HOME:-$HOME/.cache} download
  [[ -n ${XDG_CACHE_HOME:-} || $(uname) != Darwin ]] || cache=$HOME/Library/Caches
  jars=$cache/payonce/kafka-$(cksum <"$pom" | cut -d ' ' -f 1)
  [[ ! -d $jars ]] || return 0
  command -v mvn >/dev/null || die "Maven is needed once, to download Kafka: install it (apt install maven, brew install maven)"
  echo "Downloading Kafka into $jars" >&2
  mkdir -p "$cache/payonce"
  download=$(mktemp -d "$jars.XXXXXX")
  if ! mvn -B -q -f "$pom" dependency:copy-dependencies -DincludeScope=runtime "-DoutputDirectory=$download" >"$download/log" 2>&1; then
    cat "$download/log" >&2
    rm -rf "$download"
    die "Maven could not download Kafka: see its output above"
  fi
  # Only a whole download gets the name, and another set may have got there first.
  if [[ -d $jars ]]; then rm -rf "$download"; else mv "$download" "$jars"; fi
}

broker_properties() {
  local id=$1 port=$((PARTS_KAFKA_PORT + $1 - 1)) voters="" n min_isr=$((PARTS_BROKERS / 2 + 1))
  for ((n = 1; n <= PARTS_BROKERS; n++)); do voters+=",$n@127.0.0.1:$((PARTS_KAFKA_PORT + 5 + n))"; done
  cat <<EOF
node.id=$id
process.roles=broker,controller
log.dirs=$dir/kafka-$id/data
controller.quorum.voters=${voters#,}

# Brokers reach each other on a listener of their own, so a proxy disturbs clients only.
listeners=CLIENT://127.0.0.1:$port,BROKER://127.0.0.1:$((port + 3)),CONTROLLER://127.0.0.1:$((port + 6))
advertised.listeners=CLIENT://127.0.0.1:$((PARTS_ADVERTISED_PORT + id - 1)),BROKER://127.0.0.1:$((port + 3))
listener.security.protocol.map=CLIENT:PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT
inter.broker.listener.name=BROKER
controller.listener.names=CONTROLLER

auto.create.topics.enable=false
default.replication.factor=$PARTS_BROKERS
min.insync.replicas=$min_isr
offsets.topic.replication.factor=$PARTS_BROKERS
transaction.state.log.replication.factor=$PARTS_BROKERS
transaction.state.log.min.isr=$min_isr
share.coordinator.state.topic.replication.factor=$PARTS_BROKERS
share.coordinator.state.topic.min.isr=$min_isr

# React at once: to a new group, to a transaction that timed out, to a broker that is back.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
leader.imbalance.check.interval.seconds=15

# A stopped service keeps its position for as long as any topic keeps records.
offsets.retention.minutes=527040

# Sized for one small machine.
offsets.topic.num.partitions=3
transaction.state.log.num.partitions=3
num.network.threads=$((PARTS_BROKERS == 1 ? 2 : 1))
num.io.threads=$((PARTS_BROKERS == 1 ? 4 : 2))
log.cleaner.dedupe.buffer.size=16777216
log.index.size.max.bytes=1048576
EOF
  [[ -z $PARTS_KAFKA_SETTINGS ]] || cat "$PARTS_KAFKA_SETTINGS"
}

launch_broker() {
  local home=$dir/$1 id=${1#kafka-} offset log=-Dorg.slf4j.simpleLogger options
  for offset in 0 3 6; do require_free_port $((PARTS_KAFKA_PORT + id - 1 + offset)) PARTS_KAFKA_PORT; done
  read -r -a options <<<"$PARTS_JAVA_OPTS"
  options+=(-cp "$jars/*" "$log.showDateTime=true" "$log.dateTimeFormat=HH:mm:ss.SSS" "$log.defaultLogLevel=warn"
    "$log.log.kafka.server.KafkaRaftServer=info" "$log.log.kafka.coordinator=info" "$log.log.org.apache.kafka.coordinator=info")
  mkdir -p "$home"
  # Readiness is read from the log, so each run has its own.
  [[ ! -f $home/log ]] || cat "$home/log" >>"$home/log.earlier"
  : >"$home/log"
  broker_properties "$id" >"$home/server.properties"
  if [[ ! -f $home/data/meta.properties ]]; then
    "$java" "${options[@]}" kafka.tools.StorageTool format --cluster-id cGF5b25jZS1sb2NhbC1rYQ \
      ${PARTS_KAFKA_FEATURE:+--feature "$PARTS_KAFKA_FEATURE"} --config "$home/server.properties" >>"$home/log" 2>&1 ||
      fail_with_log "$1" "could not be formatted"
  fi
  # Either way the broker is out of reach of a later Ctrl-C. Linux also shares the CPU out by session, and each of
  # PostgreSQL's connections has its own. Left in ours, the brokers would wait behind all of those.
  local detach=nohup
  if command -v setsid >/dev/null; then detach=setsid; else set -m; fi
  "$detach" "$java" "${options[@]}" kafka.Kafka "$home/server.properties" >>"$home/log" 2>&1 </dev/null &
  echo $! >"$home/pid"
  disown
  set +m
}

await_broker() {
  local deadline=$((SECONDS + ready_timeout))
  until grep -q 'Kafka Server started' "$dir/$1/log"; do
    sleep 0.3
    # Not `running`: on a busy machine the process may not have become java yet.
    kill -0 "$(cat "$dir/$1/pid")" 2>/dev/null || fail_with_log "$1" "ended while starting"
    ((SECONDS < deadline)) || fail_with_log "$1" "is not ready after $ready_timeout s"
  done
}

# --- PostgreSQL

find_postgres() {
  local candidate on_path
  postgres_bin=${PARTS_POSTGRES_BIN:-}
  if [[ -z $postgres_bin ]]; then
    on_path=$(readlink -f "$(command -v initdb)" || true) # the other programs may have no link
    # The last match wins: the one on PATH, or else the newest of Debian's or Homebrew's.
    for candidate in /usr/lib/postgresql/*/bin {/usr/local,/opt/homebrew}/opt/postgresql*/bin "${on_path%/*}"; do
      [[ ! -x $candidate/postgres ]] || postgres_bin=$candidate
    done
  fi
  [[ -x $postgres_bin/postgres ]] ||
    die "no PostgreSQL server found: install it (apt install postgresql, brew install postgresql@17) or set PARTS_POSTGRES_BIN"
}

# PostgreSQL refuses to run as root, so root runs it as the user that its package made.
as_postgres() {
  if ((EUID == 0)); then (cd / && runuser -u postgres -- "$@"); else "$@"; fi
}

start_postgres() {
  local home=$dir/postgres
  require_free_port "$PARTS_POSTGRES_PORT" PARTS_POSTGRES_PORT
  mkdir -p "$home"
  touch "$home/log"
  if ((EUID == 0)); then
    chown postgres "$home" "$home/log" || die "PostgreSQL does not run as root, and there is no user 'postgres': run this as another user"
    as_postgres test -w "$home" || die "the user 'postgres' cannot reach $home: set PARTS_DIR to a folder under /tmp"
  fi
  if [[ ! -d $home/data ]]; then
    as_postgres "$postgres_bin/initdb" -D "$home/data" -U payonce --auth=trust --encoding=UTF8 --locale=C --no-sync \
      >>"$home/log" 2>&1 || fail_with_log postgres "could not be initialised"
    cat >>"$home/data/postgresql.conf" <<EOF
listen_addresses = '127.0.0.1'
port = $PARTS_POSTGRES_PORT
unix_socket_directories = ''
max_connections = 500
fsync = on
synchronous_commit = on
EOF
    as_postgres "$postgres_bin/postgres" --single -D "$home/data" postgres <<<'CREATE DATABASE payonce' \
      >>"$home/log" 2>&1 || fail_with_log postgres "could not create the database"
  fi
  as_postgres "$postgres_bin/pg_ctl" start -D "$home/data" -l "$home/log" -s -w -t "$ready_timeout" </dev/null ||
    fail_with_log postgres "did not start"
}

standby_ctl() { as_postgres "$postgres_bin/pg_ctl" -D "$dir/postgres/standby" -s -w -t "$ready_timeout" "$@" </dev/null; }

start_standby() {
  find_postgres
  require_free_port $((PARTS_POSTGRES_PORT + 1)) PARTS_POSTGRES_PORT
  as_postgres "$postgres_bin/pg_basebackup" -D "$dir/postgres/standby" -h 127.0.0.1 -p "$PARTS_POSTGRES_PORT" -U payonce \
    --write-recovery-conf --checkpoint=fast --no-sync
  standby_ctl start -l "$dir/postgres/log" -o "-p $((PARTS_POSTGRES_PORT + 1))" || fail_with_log postgres "did not start a standby"
}

# The promoted standby is started again as the server, so that the address stays.
fail_over() {
  find_postgres
  [[ -f $dir/postgres/standby/postmaster.pid ]] || die "there is no standby: run 'scripts/parts.sh standby'"
  parts=postgres
  end_parts KILL QUIT
  standby_ctl promote
  standby_ctl stop -m fast
  rm -rf "$dir/postgres/data"
  mv "$dir/postgres/standby" "$dir/postgres/data"
  start_postgres
}

stop_standby() {
  [[ $parts != *postgres || ! -f $dir/postgres/standby/postmaster.pid ]] || { find_postgres && standby_ctl stop -m immediate; } || true
}

# --- Commands

start() {
  local part
  # Look for every program first, so that a missing one leaves nothing half started.
  [[ $parts != *postgres ]] || find_postgres
  if [[ $parts == kafka* ]]; then
    find_java
    fetch_jars
  fi
  for part in $parts; do
    if running "$part"; then continue; fi
    if [[ $part == postgres ]]; then start_postgres; else launch_broker "$part"; fi
  done
  for part in $parts; do
    [[ $part == postgres ]] || await_broker "$part"
  done
  status
}

status() {
  local part pid result=0
  for part in $parts; do
    if pid=$(pid_of "$part"); then
      echo "$part is running (pid $pid, log $dir/$part/log)"
    else
      echo "$part is not running"
      result=1
    fi
  done
  return $result
}

# Only the tests' variables are exported: PAYONCE_BROKERS would redirect every later `payonce demo` too.
print_env() {
  local brokers="" n
  for ((n = 0; n < PARTS_BROKERS; n++)); do brokers+=",127.0.0.1:$((PARTS_ADVERTISED_PORT + n))"; done
  cat <<EOF
export PAYONCE_TEST_BROKERS='${brokers#,}'
export PAYONCE_TEST_DATABASE='postgres://payonce@127.0.0.1:$PARTS_POSTGRES_PORT/payonce?sslmode=disable'
# go run ./cmd/payonce demo --brokers "\$PAYONCE_TEST_BROKERS" --database "\$PAYONCE_TEST_DATABASE"
EOF
}

command=${1:-help}
(($# <= 2)) || die "too many arguments: see 'scripts/parts.sh help'"
case $command in
  help | -h | --help) usage && exit ;;
  classpath) fetch_jars && echo "$jars/*" && exit ;;
  start) [[ -f $dir/parts.settings ]] || create_settings ;;
  stop | clean) [[ -f $dir/parts.settings ]] || { echo "There are no parts in $dir" && exit; } ;;
  kill | standby | failover | status | env) ;;
  *) die "there is no command '$command': see 'scripts/parts.sh help'" ;;
esac
[[ $command != clean || $# == 1 ]] || die "clean takes no PART: it deletes the whole set"
load_settings
select_parts "${2:-all}"
case $command in
  start) start ;;
  stop) stop_standby && end_parts TERM INT ;;
  kill) end_parts KILL QUIT ;;
  standby) start_standby ;;
  failover) fail_over ;;
  status) status ;;
  env) print_env ;;
  clean) stop_standby && end_parts KILL QUIT && rm -rf "$dir" ;;
esac
