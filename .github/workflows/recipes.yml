name: Dry run of changed recipes

on:
  pull_request:
    paths: ["configs/*.yaml"]

permissions:
  contents: read

concurrency:
  group: recipes-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  changed:
    name: Find the changed recipes
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      recipes: ${{ steps.changed.outputs.recipes }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 2 # the merge commit's first parent is the base
          persist-credentials: false
      - id: changed
        run: |
          # The defaults and the presets apply to every recipe, so the smallest model stands in for all.
          recipes=$(
            git diff --name-only --diff-filter=d HEAD^ HEAD -- 'configs/*.yaml' |
              sed -E 's#^configs/(default|datasets)\.yaml$#configs/swin_tiny_patch4_window7_224.ms_in1k.yaml#' |
              sort -u | paste -sd ' '
          )
          echo "recipes=$recipes" >> "$GITHUB_OUTPUT"

  dry-run:
    name: Dry run
    needs: changed
    if: needs.changed.outputs.recipes
    uses: ./.github/workflows/build.yml # zizmor: ignore[self-repository] actionlint rejects the $/ form
    with:
      recipes: ${{ needs.changed.outputs.recipes }}
      repo: ${{ vars.HUBSHIP_REPO }}
