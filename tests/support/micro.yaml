configure:
  task: single-label
  input_size: 64
  crop_pct: 0.9
  crop_mode: center
  interpolation: bicubic
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
