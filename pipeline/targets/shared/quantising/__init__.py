"""Finds the fastest int8 form of an ONNX file that keeps its answers. `search` is the way in."""
