import pytest

from tests.support.fast_training import skip_comparison


@pytest.fixture
def without_comparison():
    with skip_comparison():
        yield
