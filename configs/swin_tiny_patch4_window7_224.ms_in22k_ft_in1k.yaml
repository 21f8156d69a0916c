# yaml-language-server: $schema=recipe.schema.json
source: swin_tiny_patch4_window7_224.ms_in22k_ft_in1k
evaluate:
  expect_top1: 80.966  # from timm's results-imagenet.csv
