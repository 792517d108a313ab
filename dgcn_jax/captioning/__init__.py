"""A saved model at work: photos or features to captions, result files and sidecars."""
