# yaml-language-server: $schema=recipe.schema.json
# Every setting and its default. A recipe overrides this file, and a flag overrides the recipe.
source: null        # timm name, Hub repo or folder; needed only when the recipe is given as SOURCE
out: releases       # each finished repo is <out>/<name>/
device: auto        # auto, cpu, cuda or cuda:N

fetch:
  revision: null    # commit, tag or branch of the source repo; null is its main branch

configure:
  format: auto      # transformers, timm, or auto for Transformers' own class where one is exact
  resolution: train  # train, or test for the larger input at which timm also evaluates some tags

evaluate:
  skip: false       # true claims no accuracy
  dataset: auto     # auto, a preset from datasets.yaml, a Hub dataset, a folder, or a parquet or tar file
  split: null       # null is the validation split, or else the test split
  dataset_labels: null  # the label set that the dataset's bare indices belong to, such as imagenet-1k
  limit: 1000       # size of the class-balanced subset, or all
  seed: 0           # chooses the subset
  precision: auto   # auto or fp32
  min_images: 1000  # the fewest photos on which a pushed release may claim an accuracy
  expect_top1: null  # the known ImageNet-val score in percent; a score significantly below it fails

card:
  license: null     # the Hub's id of the release's licence; null is the source's
  license_name: null  # with the licence other
  license_link: null  # with the licence other

publish:
  repo: null        # NS/NAME or NS/; null is the token's owner
  public: null      # true makes a new repo public; false refuses an existing public one; null makes a new one private
  pr: false         # true opens a pull request, or updates the open one
  tag: null         # a tag for the release's commit
  replace: false    # true replaces weights and other work that hubship did not publish
  dry_run: false    # true writes nothing to the Hub
