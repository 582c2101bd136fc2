"""`fmlp submit`: sending a job, with fmlp's code, to a cluster through Ray's Jobs API."""
