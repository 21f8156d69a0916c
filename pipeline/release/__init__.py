"""A finished release: its card, its `release.json`, its folder, and its way to the Hub."""
