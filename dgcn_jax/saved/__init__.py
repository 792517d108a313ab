"""What a run leaves behind: the model's folder, and the files of a finished run."""
