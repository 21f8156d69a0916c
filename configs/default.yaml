# yaml-language-server: $schema=recipe.schema.json
# Every setting and its default. `make configs` writes this file.
source: null            # The model to release. It is needed only if the recipe is given as SOURCE.
out: releases           # The folder that takes each finished repo, under its name.
device: auto            # Where to compute: auto, cpu, cuda or cuda:N.

fetch:
  revision: null        # The commit, tag or branch of the source. The default is main.
  weights: null         # Which weights of a checkpoint or run. The default is best if known, else raw.
  metric: null          # What picks the best weights. The default is the run's own, or else such as top1.

configure:
  format: auto          # The release's format. auto is transformers where that is exact.
  resolution: train     # Which input size to use, where timm tests at a larger one.
  arch: null            # The timm architecture of a checkpoint that records none.
  model_args: null      # Arguments of timm's constructor, for a checkpoint.
  labels: null          # A names file, the class folders, a label set such as imagenet-1k, or none.
  task: null            # What the outputs mean: binary, embedding, multi-label, single-label. The default is found out.
  in_chans: null        # Adapt the model to this many input channels.
  num_classes: null     # Make a new, untrained head. 1000 drops the background of 1001 classes.
  input_size: null      # The side of the input, in pixels.
  crop_pct: null        # The share of a side that the crop keeps.
  crop_mode: null       # How a photo is fitted to the input: center, squash or border.
  interpolation: null   # The filter that resizes: bicubic, bilinear, nearest or lanczos.
  mean: null            # A list with the mean of each channel, from 0 to 1.
  std: null             # A list with the standard deviation of each channel, up to 1.
  input_shapes: null    # Each input of an ncnn model and its shape, without a batch.

export:
  formats: []           # Add exports: ncnn, onnx, onnx-fp16, onnx-int8, web.
  ncnn_storage: fp32    # fp16 halves ncnn's weights.
  max_drop: 1.0         # The most points of the leading metric that a smaller export may lose.
  latency: false        # Show this machine's latencies on the card, whose bytes then vary.
  images: 200           # The most photos on which each export is compared with the model.

evaluate:
  skip: false           # Measure and claim no accuracy.
  dataset: auto         # A preset, a Hub dataset, a folder, a table of photos, or an archive.
  split: null           # The dataset's split. The default is validation or test.
  dataset_labels: null  # The label set of the dataset's bare indices, such as imagenet-1k.
  limit: 1000           # The size of the subset, or all.
  seed: 0               # The seed that chooses the subset.
  precision: auto       # auto may use fewer bits, and rechecks close calls in fp32.
  min_images: 1000      # The fewest photos that can back an accuracy.
  expect_top1: null     # Fail if top-1 on ImageNet-val is significantly below this. The default is timm's figure.
  harder_photos: false  # Accept a score below the training log's, or no better than chance.

card:
  license: null         # The licence's id on the Hub. The default is the source's.
  license_name: null    # The name of a licence whose id is other.
  license_link: null    # The address of a licence whose id is other.
  description: null     # Your own words, as plain text, to open the card.
  base_model: null      # The Hub model that these weights were fine-tuned from.
  tags: []              # Add tags to the card's metadata.
  sections: null        # Add sections to the card: each title and its Markdown.
  template: null        # A Jinja template of your own for the card's text.

publish:
  repo: null            # The destination, or NS/ for a namespace. The default is the token's owner.
  public: null          # A new repo is private unless public is asked for. Private refuses a public repo.
  pr: false             # Open a pull request, or update the open one.
  tag: null             # Tag the release's commit. A tag is never moved.
  collection: null      # Add the repo to the Hub collection with this title or slug.
  replace: false        # Replace weights and other work that hubship did not publish.
  allow_regression: false # Replace a release by a significantly worse one, or one with other labels.
  unnamed: false        # Protect the repo as if hubship had chosen its name.
  dry_run: false        # Write nothing to the Hub, and say what would change.
