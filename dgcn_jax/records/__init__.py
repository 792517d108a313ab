"""One record for each photo, and the files that hold records. It imports no JAX."""
