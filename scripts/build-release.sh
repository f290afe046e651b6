#!/bin/sh
# Usage: NAME=linux-x64 build-release.sh PYTHON FREE_THREADED_PYTHON
# Leaves this platform's two wheels and its addon in dist/.
set -eu

"$1" -m pip install 'maturin>=1.16,<2'
for python in "$1" "$2"; do
  "$1" -m maturin build --release --locked --out dist --interpreter "$python"
done

# On musl, Rust links statically by default, and then cannot make a shared library.
case $NAME in *-musl) export RUSTFLAGS="-C target-feature=-crt-static" ;; esac
cargo build --release --locked --package keylatch-node
for library in libkeylatch_node.so libkeylatch_node.dylib keylatch_node.dll; do
  if [ -e "target/release/$library" ]; then cp "target/release/$library" "dist/$NAME.node"; fi
done
test -e "dist/$NAME.node"
