"""A verified model in another runtime's format, and the proof that this runtime computes the same."""
