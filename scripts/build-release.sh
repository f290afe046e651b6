#!/bin/sh
# Usage: NAME=linux-x64 build-release.sh PYTHON FREE_THREADED_PYTHON
# Leaves this platform's two wheels in dist/, and its addon and executable in dist/native/$NAME/.
set -eu

"$1" -m pip install 'maturin>=1.16,<2'
"$1" scripts/wheel_backend.py
for python in "$1" "$2"; do
  "$1" -m maturin build --release --locked --out dist --interpreter "$python"
done

# On musl, Rust links statically by default, and then cannot make a shared library.
case $NAME in *-musl) export RUSTFLAGS="-C target-feature=-crt-static" ;; esac
cargo build --release --locked --package keylatch-node
native=dist/native/$NAME
mkdir -p "$native"
for library in libkeylatch_node.so libkeylatch_node.dylib keylatch_node.dll; do
  if [ -e "target/release/$library" ]; then cp "target/release/$library" "$native/keylatch.node"; fi
done
case $NAME in
  win32-*) cp target/command/keylatch.exe "$native" ;;
  *) cp target/command/keylatch "$native" ;;
esac
test -e "$native/keylatch.node"
case $NAME in linux-x64 | linux-arm64) sh scripts/check-glibc.sh "$native"/* build/wheel-data/scripts/* ;; esac
