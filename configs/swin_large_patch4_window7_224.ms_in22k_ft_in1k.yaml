# yaml-language-server: $schema=recipe.schema.json
source: swin_large_patch4_window7_224.ms_in22k_ft_in1k
evaluate:
  expect_top1: 86.320  # from timm's results-imagenet.csv
