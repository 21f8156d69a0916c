"""This package holds what all others need: errors, records, the cache, progress, limits and optional libraries."""
