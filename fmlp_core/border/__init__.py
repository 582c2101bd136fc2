"""Border irregularity measures, computed from a mask and optionally its image."""
