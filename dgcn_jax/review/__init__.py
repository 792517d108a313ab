"""A local page on which a person checks captions."""
