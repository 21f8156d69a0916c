# Builds, verifies and evaluates each recipe, and keeps the folder as an artifact. It has no right to write anywhere.
name: Build

on:
  workflow_call:
    inputs:
      recipes: { type: string, required: true, description: "Paths or globs, apart by spaces or lines" }
      repo: { type: string, default: "", description: "NS/NAME or NS/; overrides the recipes" }
      runner: { type: string, default: ubuntu-latest, description: Label of the runner that builds }
      needs-repo: { type: boolean, default: false, description: Fail at once if a recipe has no destination }
    secrets:
      HF_READ_TOKEN: { required: false, description: Reads a gated dataset }
    outputs:
      matrix:
        description: Each recipe with its artifact's name and its destination
        value: ${{ jobs.plan.outputs.matrix }}

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  PYTHONPATH: .hubship
  PYTHONSAFEPATH: "1" # or a caller's own pipeline/ would be imported

jobs:
  plan:
    name: Check the recipes
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check out the hubship that this workflow belongs to
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .hubship
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .hubship/.python-version
      - run: python -m pip install -c .hubship/constraints.txt -r .hubship/.github/push-requirements.txt
      - id: plan
        env:
          RECIPES: ${{ inputs.recipes }}
          REPO: ${{ inputs.repo }}
          NEEDS_REPO: ${{ inputs.needs-repo }}
        run: |
          read -r -d '' -a recipes <<< "$RECIPES" || true
          matrix=$(python -m pipeline matrix ${REPO:+"--repo=$REPO"} -- "${recipes[@]}")
          if [[ $NEEDS_REPO == true && $matrix == *'"repo": ""'* ]]; then
            echo "::error::A recipe has no destination. Set publish.repo in it, or give the input repo."
            exit 2
          fi
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  build:
    name: ${{ matrix.recipe }}
    needs: plan
    runs-on: ${{ inputs.runner }}
    timeout-minutes: 240
    env:
      # Otherwise a repo's folder holds only links into hub/blobs, which may not be cached: gated datasets are there too.
      HF_HUB_DISABLE_SHARED_BLOBS: "1"
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check out the hubship that this workflow belongs to
        uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .hubship
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version-file: .hubship/.python-version
      - uses: actions/setup-node@8fccf151e3ba8038c300f83b40c8fd1e94f9c5ce # v7.2.0
        with:
          node-version: "26" # for --export web
          package-manager-cache: false
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: ~/.cache/uv
          key: packages-${{ inputs.runner }}-${{ hashFiles('.hubship/constraints.txt') }}
      - name: Install hubship, with CUDA's libraries only where there is a GPU
        run: |
          python -m pip install -c .hubship/constraints.txt uv
          uv pip install --system --torch-backend=auto -c .hubship/constraints.txt "./.hubship[keras,lora,ncnn,onnx,samples]"
      - uses: actions/cache@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          # Public downloads only: a pull request from a fork can read this cache.
          path: |
            ~/.cache/huggingface/hub/models--timm--*
            ~/.cache/huggingface/hub/datasets--timm--mini-imagenet
          key: downloads-${{ matrix.recipe }}-${{ hashFiles(matrix.recipe) }}
      - id: build
        env:
          RECIPE: ${{ matrix.recipe }}
          REPO: ${{ matrix.repo }}
          UNNAMED: ${{ matrix.unnamed }}
          PIPELINE_READ_TOKEN: ${{ secrets.HF_READ_TOKEN }}
        run: python -m pipeline run --dry-run ${REPO:+"--repo=$REPO"} ${UNNAMED:+--unnamed} -- "$RECIPE"
      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: ${{ matrix.name }}
          path: ${{ steps.build.outputs.folder }}
          if-no-files-found: error
          overwrite: true
          compression-level: 0
          retention-days: 7
