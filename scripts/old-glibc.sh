#!/bin/sh
# Usage: old-glibc.sh COMMAND... Runs a build so that what it links loads with glibc 2.28.
# On other platforms it only runs the command.
set -eu

if [ "$(uname -sm)" = "Linux x86_64" ] && getconf GNU_LIBC_VERSION >/dev/null 2>&1; then
  compiler=$("$(dirname "$0")/tool.sh" old-glibc)/x86_64-conda-linux-gnu-gcc
  export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER="$compiler" CC_x86_64_unknown_linux_gnu="$compiler"
fi
exec "$@"
