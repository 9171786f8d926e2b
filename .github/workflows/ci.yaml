name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: actions/cache@v4
        with:
          path: ~/.cache/moorage
          key: tools-${{ hashFiles('e2e/src/tools/**', 'examples/*/requirements.txt') }}
      - run: .ci/run
