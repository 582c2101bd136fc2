"""The names under which summaries store the results of the F-MLP's two bounds."""

from fmlp_core.evaluation.model_names import FMLP, format_bound_name
from fmlp_core.fuzzy.networks import BOUNDS

FMLP_LOWER, FMLP_UPPER = (format_bound_name(FMLP, bound) for bound in BOUNDS)
