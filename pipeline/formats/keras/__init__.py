"""Keras weight files, read with h5py alone."""
