name: test

on:
  workflow_call:
    inputs:
      target: { type: string, required: true }
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.11" }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none }
      - run: rustup default 1.95.0 && rustup component add clippy rustfmt
      - run: sudo apt-get update -qq && sudo apt-get install -y -qq pgbouncer postgresql valgrind
      - run: make "$TARGET"
        env:
          TARGET: ${{ inputs.target || 'test' }}

  # The parts that need neither a POSIX shell nor Linux builds of the tools.
  libraries:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run: { shell: bash }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.10" }
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      - run: rustup default 1.95.0
      - run: cargo test --all-features
      - run: python -m pip install --upgrade pip && python -m pip install --group test .
      - run: python -m pytest bindings-python/tests
      - run: npm ci && node --test bindings-node/tests/*.test.mjs
      - run: keylatch run a -- keylatch status
