"""The web app of `fmlp view`: a JSON API over the output directory, and the ES modules in `static/` that use it."""
