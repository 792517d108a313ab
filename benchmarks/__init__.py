"""Speed and memory measurements. docs/reference/performance.md says how to run them."""
