"""Run a classifier quickly, and show that its answers are still those that it gives in fp32."""
