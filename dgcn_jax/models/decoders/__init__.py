"""From that memory to words."""
