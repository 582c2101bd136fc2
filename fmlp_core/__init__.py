"""The algorithms of fmlp: functions from arrays to arrays, with no dependency on Ray or storage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fmlp_core.analysis.analyzer import Analyzer
    from fmlp_core.analysis.single import analyze
    from fmlp_core.border.measures import measure_border
    from fmlp_core.fuzzy.classifier import FuzzyMLPClassifier
    from fmlp_core.segmentation.networks import load_network

__all__ = ["Analyzer", "FuzzyMLPClassifier", "analyze", "load_network", "measure_border"]

# Exports are imported lazily: torch and scikit-learn take seconds to import, and extraction workers use neither.
_MODULE_BY_EXPORT = {
    "Analyzer": "analysis.analyzer",
    "FuzzyMLPClassifier": "fuzzy.classifier",
    "analyze": "analysis.single",
    "load_network": "segmentation.networks",
    "measure_border": "border.measures",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)
