#!/bin/sh
# Usage: check-glibc.sh FILE... Fails if a program or library needs a glibc newer than 2.28.
set -eu

for file; do
  symbols=$(objdump -T "$file")
  newest=$(printf '2.28\n%s\n' "$(echo "$symbols" | sed -n 's/.*GLIBC_\([0-9.]*\).*/\1/p')" | sort -V | tail -1)
  if [ "$newest" != 2.28 ]; then
    echo "keylatch: $file needs glibc $newest, and the limit is 2.28" >&2
    exit 1
  fi
done
