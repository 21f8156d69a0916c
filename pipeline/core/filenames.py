"""These are the names of the files in a release."""

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PROCESSOR = "preprocessor_config.json"
CARD = "README.md"
PREDICTIONS = "predictions.csv"
CURVES = "curves.png"
PLOT = "accuracy.png"
MANIFEST = "release.json"
NCNN_PARAM = "model.param"
NCNN_BIN = "model.bin"
LABELS = "labels.txt"  # the class names of an ncnn model
