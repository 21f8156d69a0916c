"""The code that writes and checks any export, and the graph rewrites that some targets need. It imports torch."""
