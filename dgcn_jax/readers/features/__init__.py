"""Users' files of region features."""
