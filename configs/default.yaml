# Every setting and its default. A recipe overrides this file, and a flag overrides the recipe.
source: null        # timm name; needed only when the recipe is given as SOURCE
out: releases       # each finished repo is <out>/<name>/
device: auto        # auto, cpu, cuda or cuda:N

fetch:
  revision: null    # commit, tag or branch of the source repo; null is its main branch

configure:
  format: auto      # auto or transformers

evaluate:
  skip: false       # true claims no accuracy
  dataset: auto     # auto, a preset from datasets.yaml, a Hub dataset, a folder, or a parquet or tar file
  split: null       # null is the validation split, or else the test split
  dataset_labels: null  # the label set that the dataset's bare indices belong to, such as imagenet-1k
  limit: 1000       # size of the class-balanced subset, or all
  seed: 0
  precision: auto   # auto or fp32
  min_images: 1000  # the fewest photos on which a pushed release may claim an accuracy
  expect_top1: null  # the known ImageNet-val score in percent; a score significantly below it fails

publish:
  repo: null        # NS/NAME or NS/; null is the token's owner
  public: false     # applies to a new repo only
  dry_run: false
