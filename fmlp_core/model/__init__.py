"""The stored model: its ensemble, its model card, and drift detection. Imports neither torch nor scikit-learn."""
