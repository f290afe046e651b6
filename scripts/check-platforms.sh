#!/bin/sh
# Type-checks every crate, and its tests, for macOS and Windows. It links nothing and runs nothing.
set -eu

PATH=$(scripts/tool.sh rust-cross):$PATH
# ring's build script needs the target's C compiler, and a check needs nothing that it makes.
ring=ring_core_$(cargo pkgid ring | sed 's/.*@//' | tr . _)_
for target in aarch64-apple-darwin x86_64-pc-windows-msvc; do
  PYO3_CROSS_PYTHON_VERSION=3.10 RUSTFLAGS="-D warnings" cargo check --quiet --target "$target" \
    --target-dir target/platforms --config "target.$target.$ring.rustc-link-lib=[]" \
    --workspace --exclude keylatch-bench --exclude keylatch-bindgen --exclude keylatch-wasm --tests
done
