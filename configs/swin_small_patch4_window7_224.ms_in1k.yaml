# yaml-language-server: $schema=recipe.schema.json
source: swin_small_patch4_window7_224.ms_in1k
evaluate:
  expect_top1: 83.228  # from timm's results-imagenet.csv
