"""Lesion segmentation: the networks, their training recipe, their file format and inference."""
