#!/bin/sh
# Builds the commands of the first release, from git's history, for the tests that run it beside this one.
set -eu

folder=build/first-release
rm -rf "$folder" && mkdir -p "$folder"
git archive 8c20915 | tar -x -C "$folder"
cargo build --quiet --locked --manifest-path "$folder/Cargo.toml" --package keylatch-cli
