"""Runtime support for all commands: the run context, the run record, progress reporting and a thread pool."""
