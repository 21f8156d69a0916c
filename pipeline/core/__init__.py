"""What every other package needs: errors, records, the cache, progress, limits and optional libraries."""
