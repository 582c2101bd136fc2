"""Training of a target on its labels: the training set, both protocols, promotion and refitting."""
