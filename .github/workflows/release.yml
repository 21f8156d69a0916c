name: Release

on:
  workflow_dispatch:
    inputs: &inputs
      recipes: { type: string, required: true, description: "Paths or globs, such as configs/swin_tiny_*.yaml" }
      repo: { type: string, default: "", description: "NS/NAME or NS/; overrides the recipes" }
      runner: { type: string, default: "", description: Label of the runner that builds }
      environment: { type: string, default: release, description: The environment that guards the push }
      tag: { type: string, default: "", description: A tag for the commit on the Hub }
      pr: { type: boolean, default: false, description: Open a pull request on the Hub }
      public: { type: boolean, default: false, description: Make a new repo public }
      allow-regression: { type: boolean, default: false, description: Push a worse release or one with other labels }
  workflow_call:
    inputs: *inputs
    secrets:
      HF_READ_TOKEN: { required: false, description: Reads a gated dataset }
      HF_TOKEN: { required: false, description: "Writes; without it, the job is a trusted publisher" }
    outputs:
      repo: { description: "Of a single recipe, like the other outputs", value: "${{ jobs.publish.outputs.repo }}" }
      commit: { description: The release's commit, value: "${{ jobs.publish.outputs.commit }}" }
      url: { description: The repo or the pull request, value: "${{ jobs.publish.outputs.url }}" }
      top1: { description: In percent, value: "${{ jobs.publish.outputs.top1 }}" }
  push:
    # release/<recipes in configs, joined by +, or all>/<tag on the Hub>. One tag can name several recipes, since
    # GitHub starts no workflow when more than three tags are pushed at once.
    tags: ["release/*/*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  choose:
    name: Choose the recipes
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions: {}
    outputs:
      recipes: ${{ inputs.recipes || steps.choose.outputs.recipes }}
      tag: ${{ inputs.tag || steps.choose.outputs.tag }}
    steps:
      - id: choose
        if: ${{ !inputs.recipes }}
        run: |
          IFS=/ read -r _ names tag <<< "$GITHUB_REF_NAME"
          [[ $names != all ]] || names='swin_*'
          printf 'recipes=configs/%s.yaml\ntag=%s\n' "${names//+/.yaml configs/}" "$tag" >> "$GITHUB_OUTPUT"

  build:
    name: Build
    needs: choose
    uses: ./.github/workflows/build.yml # zizmor: ignore[self-repository] actionlint rejects the $/ form
    with:
      recipes: ${{ needs.choose.outputs.recipes }}
      repo: ${{ inputs.repo || vars.HUBSHIP_REPO }}
      runner: ${{ inputs.runner || vars.HUBSHIP_RUNNER || 'ubuntu-latest' }}
      needs-repo: true
    secrets:
      HF_READ_TOKEN: ${{ secrets.HF_READ_TOKEN }}

  publish:
    name: Publish ${{ matrix.repo }}
    needs: [choose, build]
    # A recipe whose build failed has no artifact, and does not hold up the others.
    if: ${{ !cancelled() && needs.build.outputs.matrix }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    environment: ${{ inputs.environment || 'release' }}
    permissions:
      contents: read
      id-token: write # for trusted publishing
    concurrency:
      group: hub-${{ matrix.repo }}
      queue: max # by default one job waits, and a third cancels it
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.build.outputs.matrix) }}
    outputs:
      repo: ${{ steps.push.outputs.repo }}
      commit: ${{ steps.push.outputs.commit }}
      url: ${{ steps.push.outputs.url }}
      top1: ${{ steps.push.outputs.top1 }}
    env:
      PYTHONPATH: .hubship
      PYTHONSAFEPATH: "1" # or a caller's own pipeline/ would be imported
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
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: ${{ matrix.name }}
          path: .release
      - id: push
        env:
          RECIPE: ${{ matrix.recipe }}
          REPO: ${{ matrix.repo }}
          UNNAMED: ${{ matrix.unnamed }}
          TAG: ${{ needs.choose.outputs.tag }}
          PR: ${{ inputs.pr }}
          PUBLIC: ${{ inputs.public }}
          ALLOW_REGRESSION: ${{ inputs.allow-regression }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        run: |
          options=("--config=$RECIPE" "--repo=$REPO" ${UNNAMED:+--unnamed} ${TAG:+"--tag=$TAG"})
          [[ $PR != true ]] || options+=(--pr)
          [[ $PUBLIC != true ]] || options+=(--public)
          [[ $ALLOW_REGRESSION != true ]] || options+=(--allow-regression)
          [[ -n $HF_TOKEN ]] || export HF_OIDC_RESOURCE=$REPO
          python -m pipeline push .release "${options[@]}"
