"""This package reads Keras weight files with h5py alone, so Keras need not be installed."""
