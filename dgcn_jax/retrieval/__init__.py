"""The nearest training images and sentences."""
