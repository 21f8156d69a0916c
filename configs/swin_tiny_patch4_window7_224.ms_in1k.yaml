# yaml-language-server: $schema=recipe.schema.json
source: swin_tiny_patch4_window7_224.ms_in1k
evaluate:
  expect_top1: 81.388  # from timm's results-imagenet.csv
