"""The entry point of `python -m fmlp_jobs`, which is equivalent to `fmlp`."""

from fmlp_jobs.cli import main

main()
