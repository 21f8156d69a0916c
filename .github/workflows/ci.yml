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
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # Each week also with no pin, since that is what `pip install` gives a user.
        name: [pinned, python-3.15, unpinned]
        exclude:
          - name: ${{ github.event_name != 'schedule' && 'unpinned' || '' }}
    env:
      TESTS_REQUIRE_MODELS: "1"
      # Without CUDA's libraries. Unlike pip, uv applies the Makefile's --only-binary to this project too.
      PIP_INSTALL: uv pip install --python $(BIN)/python --torch-backend=cpu --no-binary hubship
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.15"
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .python-version
      - uses: actions/setup-node@8fccf151e3ba8038c300f83b40c8fd1e94f9c5ce # v7.2.0
        with:
          node-version: "26"
          package-manager-cache: false
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ~/.cache/huggingface/hub
          key: models-${{ hashFiles('tests/test_real_weights.py') }}
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ~/.cache/uv
          key: packages-${{ matrix.name }}-${{ hashFiles('constraints.txt') }}
      - run: python -m pip install -c constraints.txt uv
      - name: Install actionlint
        run: |
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - if: matrix.name == 'pinned'
        run: .ci/run
      - if: matrix.name == 'python-3.15'
        run: make test PYTHON=python3.15
      # The linters' findings depend on the libraries' versions, so they run on the pinned ones only.
      - if: matrix.name == 'unpinned'
        run: make test CONSTRAINTS=/dev/null
