"""Readers of user input: image listings, masks, labels, metadata and job files."""
