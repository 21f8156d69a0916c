"""Transformers.js: its installation, the card's snippet for it, and that snippet's answers under Node.js."""
