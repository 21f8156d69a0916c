# yaml-language-server: $schema=recipe.schema.json
source: swin_base_patch4_window7_224.ms_in1k
evaluate:
  expect_top1: 83.604  # from timm's results-imagenet.csv
