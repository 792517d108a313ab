"""Which captions are not of their photos, as far as can be told without a captioner."""
