# Dataset presets. `--dataset auto` takes the first one that is reachable.
# `label_set` says whose indices the labels are. `copy` recognises a local copy by "<folder>/<file>".
imagenet-1k:
  kind: parquet
  name: ImageNet-1k validation
  repo: ILSVRC/imagenet-1k
  split: validation
  glob: data/validation-*.parquet
  images: 50000
  classes: 1000
  label_set: imagenet-1k
  imagenet_val: true
  only_split: the test split has no labels, and the models were trained on the train split

imagenet-1k-wds:
  kind: webdataset
  name: ImageNet-1k validation
  repo: timm/imagenet-1k-wds
  split: validation
  glob: imagenet1k-validation-*.tar
  copy: /imagenet1k-(validation|train)-\d+\.tar$
  images: 50000
  classes: 1000
  label_set: imagenet-1k
  imagenet_val: true
  only_split: the models were trained on the train split

mini-imagenet:
  kind: parquet
  name: mini-imagenet test
  repo: timm/mini-imagenet
  split: test
  glob: data/test-*.parquet
  copy: mini.imagenet.*/data/(test|validation|train)-.*\.parquet$
  images: 5000
  imagenet_val: true
  note: These photos cover 100 of ImageNet's 1,000 classes, so the score is not comparable with one on all of them.
  only_split: its other splits are ImageNet training photos, which score about nine points too high

samples:
  kind: samples
  name: foolbox samples
  glob: imagenet_*.jpg
  images: 20
  label_set: imagenet-1k
  note: Their ImageNet split is unknown, so the model may have been trained on them.
  only_split: it has no splits
