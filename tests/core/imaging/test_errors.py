"""The stored error kinds."""

import pickle

from fmlp_core.imaging.errors import ErrorKind, InvalidImageError

FORMAT_1_KINDS = {
    "bad mask",
    "crashed",
    "credentials",
    "damaged",
    "empty",
    "no mask",
    "not an image",
    "too large",
    "too small",
    "unexpected",
    "unreadable",
}


def test_error_kinds_include_those_of_format_1():
    assert {kind.value for kind in ErrorKind} >= FORMAT_1_KINDS


def test_error_round_trips_through_pickle():
    error = pickle.loads(pickle.dumps(InvalidImageError(ErrorKind.BAD_MASK, "cause", (40, 30))))
    assert (error.kind, error.detail, error.image_size) == (ErrorKind.BAD_MASK, "cause", (40, 30))
    assert str(error) == "bad mask: cause"
