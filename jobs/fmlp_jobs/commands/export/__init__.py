"""`fmlp export`: measures, scores, labels and metadata as one table."""
