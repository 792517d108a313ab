"""From an image's regions to the memory that a decoder attends."""
