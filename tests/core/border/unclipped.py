"""Measures before clipping. A disc's measures equal their range limits, so clipping would hide an error."""

from contextlib import suppress

from fmlp_core.border.errors import UnmeasurableError
from fmlp_core.border.inputs import locate_lesion
from fmlp_core.border.measures import MEASURES


def compute_unclipped_measures(mask, image=None):
    """Return the unclipped value of each measure by name, omitting those that are undefined."""
    lesion = locate_lesion(mask, image).lesion
    values = {}
    for measure in MEASURES:
        with suppress(UnmeasurableError):
            values[measure.name] = measure.compute(lesion)
    return values
