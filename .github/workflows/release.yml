# Builds the wheels and the sdist, and tries each on its own platform.
# On a tag such as v0.1.0, it attaches them to a GitHub release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: The tag must name this version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: dist
          if-no-files-found: error

  laptops:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2022]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install 'maturin>=1.9.4,<2'
      - run: maturin build --release --strip --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  smoke:
    needs: [linux, laptops]
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, python: "3.10", file: "*manylinux*x86_64.whl" }
          - { runner: ubuntu-24.04-arm, python: "3.12", file: "*manylinux*aarch64.whl" }
          - { runner: macos-15, python: "3.13", file: "*macosx*arm64.whl" }
          - { runner: windows-2022, python: "3.12", file: "*win_amd64.whl" }
          - { runner: ubuntu-24.04, python: "3.13", file: "*.tar.gz" }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: python -m pip install dist/${{ matrix.file }}
      - run: python tests/smoke.py llmload

  release:
    if: github.ref_type == 'tag'
    needs: smoke
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
