#!/bin/sh
# Usage: tool.sh NAME. Makes sure that a tool is here, and prints the folder that has its programs.
# What is missing comes from conda-forge into .tools/, except Chromium and Valgrind, which come from
# the system.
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

case $name in
  rust-wasm) from_conda rust=1.96.0 rust-std-wasm32-unknown-unknown=1.96.0 ;;
  python3.10) from_conda python=3.10 ;;
  python3.14) from_conda python-gil=3.14 ;;
  python3.14t) from_conda python-freethreading=3.14 ;;
  terraform) from_conda terraform=1.15.5 terraform-provider-null terraform-provider-restapi ;;
  opentofu) from_conda opentofu ;;
  actionlint) from_conda actionlint ;;
  node20 | node24)
    case $(node --version) in
      "v${name#node}".*) dirname "$(command -v node)" ;;
      *) from_conda "nodejs=${name#node}" ;;
    esac
    ;;
  chromium | valgrind)
    if ! command -v "$name" >/dev/null && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
      (apt-get update -qq && apt-get install -y -qq "$name") >&2
    fi
    command -v "$name" >/dev/null || fail "the tests need $name on PATH: apt install $name"
    dirname "$(command -v "$name")"
    ;;
  *) fail "no such tool: $name" ;;
esac
