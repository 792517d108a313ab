"""Finds the pairs of a data set whose caption is not of its photo."""
