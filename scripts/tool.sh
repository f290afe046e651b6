#!/bin/sh
# Usage: tool.sh NAME. Makes sure that a tool is here, and prints the folder that has its programs.
# What is missing comes from conda-forge into .tools/, except Chromium, PostgreSQL, PgBouncer and
# Valgrind, which come from the system.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
name=$1

fail() {
  echo "keylatch: $1" >&2
  exit 1
}

from_conda() {
  if [ ! -e "$tools/$name/.complete" ]; then
    command -v micromamba >/dev/null ||
      fail "$name comes from conda-forge and needs micromamba: see https://mamba.readthedocs.io"
    rm -rf "${tools:?}/$name"
    micromamba create --yes --quiet --root-prefix "$tools/mamba" --prefix "$tools/$name" \
      --override-channels --channel conda-forge "$@" >&2 || fail "micromamba could not install $*"
    touch "$tools/$name/.complete"
  fi
  echo "$tools/$name/bin"
}

from_apt() {
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then fail "the tests need $name: apt install $name"; fi
  (apt-get update -qq && apt-get install -y -qq --no-install-recommends "$name") >&2
}

case $name in
  rust-wasm) from_conda rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 ;;
  python3.10) from_conda python=3.10 ;;
  python3.14) from_conda python-gil=3.14 ;;
  python3.14t) from_conda python-freethreading=3.14 ;;
  terraform) from_conda terraform=1.15.5 terraform-provider-null terraform-provider-restapi ;;
  terraform-oldest) from_conda terraform=1.3.9 ;;
  opentofu) from_conda opentofu=1.11.5 ;;
  opentofu-oldest) from_conda opentofu=1.9.1 ;;
  terragrunt) from_conda --no-deps terragrunt=1.0.6 ;;
  more-providers) from_conda --no-deps terraform-provider-postgresql=1.26.0 terraform-provider-local=2.9.0 ;;
  aws-provider) from_conda terraform-provider-aws=6.46.0 ;;
  rule-providers)
    from_conda --no-deps terraform-provider-azurerm=4.74.0 terraform-provider-azuread=3.8.0 \
      terraform-provider-google=7.33.0 terraform-provider-github=5.45.0
    ;;
  minio) from_conda minio-server ;;
  redis) from_conda redis-server ;;
  rust-cross) from_conda rust=1.96.0 rust-std-aarch64-apple-darwin=1.96.0 rust-std-x86_64-pc-windows-msvc=1.96.0 ;;
  old-glibc) from_conda gcc_linux-64=13 sysroot_linux-64=2.28 ;;
  actionlint) from_conda actionlint ;;
  node20 | node24)
    case $(node --version) in
      "v${name#node}".*) dirname "$(command -v node)" ;;
      *) from_conda "nodejs=${name#node}" ;;
    esac
    ;;
  chromium | pgbouncer | valgrind)
    PATH=$PATH:/usr/sbin
    command -v "$name" >/dev/null || from_apt
    dirname "$(command -v "$name")"
    ;;
  postgresql)
    # It refuses to run as root, and another user may not be able to reach .tools/.
    found() { dirname "$(command -v initdb || ls /usr/lib/postgresql/*/bin/initdb 2>/dev/null | tail -1)"; }
    [ -e "$(found)/initdb" ] || from_apt
    found
    ;;
  *) fail "no such tool: $name" ;;
esac
