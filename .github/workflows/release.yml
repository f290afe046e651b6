name: release

# A tag builds and publishes. A manual run only builds.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml
    with: { target: test-all }

  native:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x64, os: ubuntu-latest, image: manylinux_2_28_x86_64 }
          - { name: linux-arm64, os: ubuntu-24.04-arm, image: manylinux_2_28_aarch64 }
          - { name: linux-x64-musl, os: ubuntu-latest, image: musllinux_1_2_x86_64 }
          - { name: linux-arm64-musl, os: ubuntu-24.04-arm, image: musllinux_1_2_aarch64 }
          - { name: darwin-x64, os: macos-15-intel }
          - { name: darwin-arm64, os: macos-latest }
          - { name: win32-x64, os: windows-latest }
          - { name: win32-arm64, os: windows-11-arm }
    runs-on: ${{ matrix.os }}
    defaults:
      run: { shell: bash }
    env:
      NAME: ${{ matrix.name }}
    steps:
      - uses: actions/checkout@v4
      - run: node scripts/set-repository.mjs "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_SHA"
      - if: matrix.image
        name: Build against an old C library
        env:
          IMAGE: quay.io/pypa/${{ matrix.image }}
        run: |
          docker run --rm -e NAME -v "$PWD:/source" -w /source "$IMAGE" bash -ec '
            curl --proto =https -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal
            . ~/.cargo/env
            sh scripts/build-release.sh /opt/python/cp312-cp312/bin/python /opt/python/cp314-cp314t/bin/python'
      - if: ${{ !matrix.image }}
        id: free-threaded
        uses: actions/setup-python@v5
        with: { python-version: 3.14t }
      - if: ${{ !matrix.image }}
        uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - if: ${{ !matrix.image }}
        env:
          FREE_THREADED: ${{ steps.free-threaded.outputs.python-path }}
        run: rustup update stable && sh scripts/build-release.sh python "$FREE_THREADED"
      - uses: actions/upload-artifact@v4
        with:
          name: native-${{ matrix.name }}
          path: dist

  packages:
    needs: native
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      - uses: actions/download-artifact@v4
        with: { pattern: native-*, merge-multiple: true, path: dist }
      - run: rustup update stable && npm ci
      - run: node scripts/set-repository.mjs "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_SHA"
      - run: mkdir dist/npm && node scripts/pack-release.mjs dist/native dist/npm && rm -r dist/native
      - run: pipx run build --sdist --outdir dist
      - uses: actions/upload-artifact@v4
        with: { name: packages, path: dist }

  publish:
    if: github.ref_type == 'tag'
    needs: [test, packages]
    runs-on: ubuntu-latest
    environment: release
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: { node-version: 24 }
      - uses: actions/download-artifact@v4
        with: { name: packages, path: dist }
      - name: Check that every package has the tag's version
        run: ls "dist/keylatch-${GITHUB_REF_NAME#v}.tar.gz" "dist/npm/keylatch-${GITHUB_REF_NAME#v}.tgz"
      - name: Publish the platforms' packages, and then the one that depends on them
        run: |
          for package in ./dist/npm/keylatch-[a-z]*.tgz ./dist/npm/keylatch-[0-9]*.tgz; do
            npm publish --provenance "$package"
          done
          rm -r dist/npm
      - uses: pypa/gh-action-pypi-publish@release/v1
      - run: node scripts/set-repository.mjs "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" "$GITHUB_SHA"
      - run: rustup update stable && cargo publish --allow-dirty -p keylatch --package=keylatch-{config,order,remote,terraform,cli}
        env:
          CARGO_REGISTRY_TOKEN: ${{ secrets.CARGO_REGISTRY_TOKEN }}
