# yaml-language-server: $schema=recipe.schema.json
source: swin_base_patch4_window12_384.ms_in1k
evaluate:
  expect_top1: 84.478  # from timm's results-imagenet.csv
