# yaml-language-server: $schema=recipe.schema.json
# Every setting and its default. A recipe overrides this file, and a flag overrides the recipe.
source: null        # timm name, Hub repo, folder, checkpoint, run, Keras or ncnn file; needed only when the recipe is given as SOURCE
out: releases       # each finished repo is <out>/<name>/
device: auto        # auto, cpu, cuda or cuda:N

fetch:
  revision: null    # commit, tag or branch of the source repo; null is its main branch
  weights: null     # of a checkpoint or run: raw, ema or best; null is the best where that is known, and else raw
  metric: null      # what best goes by; null is top1, bbox_mAP, mIoU or the run's own

configure:
  format: auto      # transformers, timm, or auto for Transformers' own class where one is exact
  resolution: train  # train, or test for the larger input at which timm also evaluates some tags
  arch: null        # the timm architecture of a checkpoint; null is the one that the run records
  labels: null      # a names file, a label set such as imagenet-1k, or none to publish placeholders
  in_chans: null    # adapts the first convolution to this many input channels
  num_classes: null  # 1000 drops the background class of a 1001-class head; any other number makes an untrained head
  input_size: null  # the side of the input in pixels; this and the next five replace the source's preprocessing
  crop_pct: null    # the share of the resized photo that the crop keeps
  crop_mode: null   # center, squash or border
  interpolation: null  # bicubic, bilinear, nearest or lanczos
  mean: null        # a list with a value from 0 to 1 for each channel
  std: null         # a list with a value up to 1 for each channel
  input_shapes: null  # of an ncnn model: each input's name and its shape, without a batch axis

export:
  formats: []       # onnx, ncnn or both; each is checked in its own runtime
  ncnn_storage: fp32  # fp16 halves the size of ncnn's weights
  images: 200       # the most photos of the subset on which each export is compared with the model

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
  unnamed: false    # true guards publish.repo as one that hubship had named
  dry_run: false    # true writes nothing to the Hub
