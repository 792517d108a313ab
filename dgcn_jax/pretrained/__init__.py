"""Published networks and their weights."""
