"""The way of one release. `table` lists the stages, `preflight` plans them, and `runner` runs them."""
