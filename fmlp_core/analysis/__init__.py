"""Analysis of a caller's own images with the steps of the batch job, without Ray or torch."""
