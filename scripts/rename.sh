#!/usr/bin/env bash
# Gives a fresh clone its own module path and name. Works with bash 3.2, which macOS ships.
set -euo pipefail
export LC_ALL=C # so that a-z holds no capitals

old_module=example.com/payonce
old_name=payonce
# The script sets this. It runs once, since a name such as "payments" cannot be told from the word afterwards.
renamed=false

usage() {
  cat <<'USAGE'
Usage: scripts/rename.sh MODULE [NAME]

  MODULE  the Go module path, such as github.com/acme/acmepay
  NAME    2 to 24 lower-case letters and digits (default: the last part of MODULE)

NAME becomes the command, the prefix of its variables, metrics and Kafka headers, and the Avro
namespace. So rename before you keep any data. Nothing is committed; to undo: git reset --hard
USAGE
}

die() {
  echo "rename.sh: $*" >&2
  exit 1
}

case ${1:-} in -h | --help | help) usage && exit ;; esac
(($# == 1 || $# == 2)) || { usage >&2 && exit 2; }
module=${1%/}
name=${2:-${module##*/}}
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[[ $renamed == false ]] || die "this clone has been renamed already: for another name, start from a commit before that"

module_pattern='^[a-z0-9][a-z0-9-]*(\.[a-z0-9-]+)+(/[A-Za-z0-9_]([A-Za-z0-9._-]*[A-Za-z0-9_])?)+$'
[[ $module =~ $module_pattern && $module != *.git ]] ||
  die "MODULE must look like github.com/acme/acmepay, with no scheme and no .git"
[[ $name =~ ^[a-z][a-z0-9]{1,23}$ ]] ||
  die "NAME goes into variables, metrics and Go identifiers, so it takes 2 to 24 lower-case letters and digits, a letter first: scripts/rename.sh $module acmepay"
if grep -qi "$old_name" <<<"$module $name"; then
  die "MODULE and NAME must not contain '$old_name', so that a search for it shows what is left to rename"
fi

go_words='break case chan const continue default defer else fallthrough for func go goto if import interface map
  package range return select struct switch type var main internal vendor testdata'
sql_words='all and any as check column create do end from grant group in limit not null on or order public table to user where with'
java_words='catch class double final finally float int long native new short static super this throw try void while'
taken='bin data dev etc proc reports sys tmp writable http kafka postgres process test'
for word in $go_words $sql_words $java_words $taken *; do
  [[ $name != "$word" ]] || die "'$name' is a keyword, a folder or a part here already: give another NAME after MODULE"
done
[[ ! $name =~ ^v[0-9]+$ ]] || die "'$name' is a version: give a NAME after MODULE"

for tool in git perl gofmt; do
  command -v "$tool" >/dev/null || die "$tool is needed: install it"
done
[[ -e .git ]] || die "this is not a git clone: run 'git init && git add . && git commit -m Start' first"
changes=$(git status --porcelain)
[[ -z $changes ]] || die "there are uncommitted changes: commit or stash them, so that the rename can be undone"

# The released schemas change with the current ones: a new project has released nothing.
# The licence asks that its notice be kept.
# shellcheck disable=SC2016 # the variables are Perl's
git grep -Iilz "$old_name" -- . ':!LICENSE' |
  OLD_MODULE=$old_module OLD=$old_name MODULE=$module NAME=$name xargs -0 perl -pi -e '
    BEGIN {
      my ($old, $name) = @ENV{"OLD", "NAME"};
      %new = ($ENV{OLD_MODULE} => $ENV{MODULE}, $old => $name, uc $old => uc $name, ucfirst $old => ucfirst $name);
      $any = join "|", map quotemeta, sort { length $b <=> length $a } keys %new;
    }
    s/($any)/$new{$1}/g;
    s/^renamed=false$/renamed=true/ if $ARGV eq "scripts/rename.sh";'

git mv "cmd/$old_name" "cmd/$name"
git ls-files -z "*$old_name*" | while IFS= read -r -d '' path; do
  target=${path//$old_name/$name}
  mkdir -p "$(dirname "$target")"
  git mv "$path" "$target"
  rmdir -p "$(dirname "$path")" 2>/dev/null || true
done

# Imports sort, and columns align, differently now.
git ls-files -z '*.go' | xargs -0 gofmt -w

echo "This is now $name, in module $module. Try it, then commit:"
echo "  go run ./cmd/$name demo --orders 100"
