"""Compute the weighted mean of two models of one architecture, for the `blend` command."""
