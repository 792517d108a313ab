"""Users' caption files."""
