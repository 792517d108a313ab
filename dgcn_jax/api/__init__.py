"""The public Python API. Import its names from `dgcn_jax`."""

from dgcn_jax.runtime.compile_cache import keep_compilations

keep_compilations()
