name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The oldest runners, since the archive needs the glibc that built it or a later one.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build the archive
        run: deploy/archive
      - name: Build the image
        run: |
          version=$(target/release/moorage --version | cut -d' ' -f2)
          docker build -f deploy/Dockerfile -t "moorage:$version" .
          docker run --rm "moorage:$version" --version
          docker save "moorage:$version" | gzip > "target/dist/moorage-$version-image-$(uname -m).tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/*.tar.gz*

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes ./*.tar.gz*
        env:
          GH_TOKEN: ${{ github.token }}
