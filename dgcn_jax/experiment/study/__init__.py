"""A table of settings, a paper's or the user's own, run over several seeds."""
