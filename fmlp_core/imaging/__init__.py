"""Decoding of image and mask files, resizing, and compact masks."""

# Side in pixels of the square input and output of every segmentation network, for any aspect ratio of the image.
NETWORK_SIZE = 256
