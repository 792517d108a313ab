"""Named features of photos and sentences: those of a data set, and one cache for all others."""
