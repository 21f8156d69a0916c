"""This package reads, edits, writes and runs ncnn models: a graph in a `.param`, and weights in a `.bin`."""
