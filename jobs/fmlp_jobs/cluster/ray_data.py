"""Ray Data settings that apply only to fmlp's datasets."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ray.data import DataContext


@contextmanager
def override_data_context(**settings: object) -> Iterator[None]:
    """Apply `settings`, which are `DataContext` attributes, to the datasets that are created within the block.

    Progress bars are always disabled. The host program's `DataContext` is not modified.
    """
    # The first call constructs Ray's default context, which warns about its own deprecated defaults.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        context = DataContext.get_current().copy()
    context.enable_progress_bars = False
    for name, value in settings.items():
        setattr(context, name, value)
    with DataContext.current(context):
        yield
