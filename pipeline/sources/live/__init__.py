"""Releases a `torch.nn.Module` that exists only in the calling program, with that module as the reference."""
