"""Classifier evaluation: data splits, baselines, metrics, and the experiments that combine them."""

# Part of every model version and summary fingerprint. Increment it with any change to how models are fitted or
# evaluated, so that stored results are recomputed. tests/core/evaluation/test_method_version.py detects such changes.
METHOD_VERSION = 2
