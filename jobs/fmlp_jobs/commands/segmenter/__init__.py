"""The commands that train and evaluate a segmenter."""
