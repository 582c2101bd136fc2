"""One module or package for each command. Only `run` and `demo` import other commands."""
