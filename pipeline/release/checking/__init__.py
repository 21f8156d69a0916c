"""Check a repo or a folder against its own `release.json`. Every file there is untrusted input."""
