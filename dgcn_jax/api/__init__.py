"""The public Python API. Import its names from `dgcn_jax`."""
