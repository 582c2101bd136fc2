"""HTML pages and their charts: the report, the report of the paper's protocol, and the labeling page."""
