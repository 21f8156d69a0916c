# Every key of a recipe, none at its default.
source: resnet18.a1_in1k
out: built
device: cpu
fetch:
  revision: v1
  weights: ema
  metric: top5
configure:
  format: timm
  resolution: test
  arch: resnet18
  labels: names.txt
  in_chans: 1
  num_classes: 10
  input_size: 128
  crop_pct: 0.9
  crop_mode: squash
  interpolation: bilinear
  mean: [0.5]
  std: [0.25]
  input_shapes: {data: [1, 128, 128]}
export:
  formats: [onnx, ncnn]
  ncnn_storage: fp16
  images: 50
evaluate:
  skip: true
  dataset: imagenet-1k
  split: validation
  dataset_labels: imagenet-1k
  limit: all
  seed: 7
  precision: fp32
  min_images: 500
  expect_top1: 71.5
card:
  license: other
  license_name: own-terms
  license_link: https://example.com/terms
publish:
  repo: team/
  public: true
  pr: true
  tag: v2
  replace: true
  dry_run: true
