"""The tables and model stores in the output directory."""
