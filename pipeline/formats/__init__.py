"""This package reads and writes model files. Only its module `tensors` imports torch."""
