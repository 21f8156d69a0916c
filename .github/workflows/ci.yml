name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.constraints }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { constraints: constraints.txt, command: .ci/run }
          # The linters' findings depend on the libraries' versions, so they run on the pinned ones only.
          - { constraints: constraints-oldest.txt, command: make test }
    env:
      CONSTRAINTS: ${{ matrix.constraints }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('tests/test_real_weights.py') }}
      - run: ${{ matrix.command }}
