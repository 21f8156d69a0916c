# Dataset presets. `--dataset auto` takes the first one that is reachable.
imagenet-1k:
  kind: hub
  name: ImageNet-1k validation
  repo: ILSVRC/imagenet-1k
  split: validation
  files: data/validation-*.parquet
  images: 50000
  label_set: imagenet-1k  # its class names are text, and its indices are this label set's
  only_split: the test split has no labels, and the models were trained on the train split

mini-imagenet:
  kind: hub
  name: mini-imagenet test
  repo: timm/mini-imagenet
  split: test
  files: data/test-*.parquet
  images: 5000
  note: These photos cover 100 of ImageNet's 1,000 classes, so the score is not comparable with one on all of them.
  only_split: its other splits are ImageNet training photos, which score about nine points too high

samples:
  kind: samples
  name: foolbox sample photos
  images: 20
  label_set: imagenet-1k
  note: Their ImageNet split is unknown, so the model may have been trained on them.
  only_split: it has no splits
