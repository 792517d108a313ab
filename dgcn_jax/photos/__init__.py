"""Photos as files: finding them, decoding them, and their metadata."""
