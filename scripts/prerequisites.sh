#!/bin/sh
# Usage: prerequisites.sh PYTHON. Prints what is missing and how to get it, or nothing.

missing() {
  echo "keylatch needs $1: $2."
}

"$1" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
  missing "Python 3.10 or later, with venv" "https://www.python.org/downloads/ or apt install python3-venv"
node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null && command -v npm >/dev/null ||
  missing "Node 20 or later, with npm" "https://nodejs.org"
[ "$(cargo --version 2>/dev/null | cut -d. -f2)" -ge 95 ] 2>/dev/null ||
  missing "Rust 1.95 or later" "https://rustup.rs"
command -v cc >/dev/null ||
  missing "a C compiler, to link with" "apt install build-essential, or xcode-select --install"
