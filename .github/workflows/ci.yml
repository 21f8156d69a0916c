name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"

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
        # Each week also with no pin, since that is what `pip install` gives a user.
        constraints:
          - constraints.txt
          - constraints-oldest.txt
          - /dev/null
        exclude:
          - constraints: ${{ github.event_name != 'schedule' && '/dev/null' || '' }}
    env:
      CONSTRAINTS: ${{ matrix.constraints }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('tests/test_real_weights.py') }}
      - name: Install actionlint
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - if: matrix.constraints == 'constraints.txt'
        run: .ci/run
      # The linters' findings depend on the libraries' versions, so they run on the pinned ones only.
      - if: matrix.constraints != 'constraints.txt'
        run: make test
