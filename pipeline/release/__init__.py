"""The finished repo: its card, its `release.json`, and its folder."""
