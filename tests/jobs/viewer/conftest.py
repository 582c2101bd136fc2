"""A small output directory with every kind of row, and a client of its viewer."""

from dataclasses import dataclass

import numpy as np
import pytest
import requests

from fmlp_core.segmentation.embedding import EMBEDDING_SIZE, encode_embedding
from tests.support.viewer import FORMULA_NAME, HTML_NAME, create_lesion_row, serve_in_thread, write_rows

LESION_COUNT = 12


@dataclass(frozen=True)
class Client:
    url: str

    def get(self, path, expected_status=200, **parameters):
        return self._parse_response(requests.get(f"{self.url}api/{path}", parameters), expected_status)

    def post(self, path, expected_status=200, **body):
        return self._parse_response(requests.post(f"{self.url}api/{path}", json=body), expected_status)

    def change_row(self, path, row, expected_status=200, **values):
        return self.post(path, expected_status, uri=row["uri"], content_hash=row["content_hash"], **values)

    def list_names(self, **query):
        return [row["image_id"] for row in self.get("rows", **query)["rows"]]

    def _parse_response(self, response, expected_status):
        assert response.status_code == expected_status, response.text
        return response.json() if response.headers["content-type"] == "application/json" else response.content


def create_embedding(angle):
    """Return an embedding whose cosine similarity to another is the cosine of the difference of their angles."""
    return encode_embedding(np.resize([5 * np.cos(angle), 5 * np.sin(angle)], EMBEDDING_SIZE))


@pytest.fixture
def rows(tmp_path):
    """The rows by `image_id`. `mask_quality` decreases with the seed, and embeddings are 0.2 radians apart."""
    directory = tmp_path / "images"
    lesion_rows = [
        create_lesion_row(
            directory, seed, mask_quality=0.9 - seed / 20, embedding=create_embedding(seed / 5), encoder="current"
        )
        for seed in range(LESION_COUNT)
    ]
    no_lesion_row = create_lesion_row(directory, 22, "bare_skin")
    identity_column_names = ("image_id", "uri", "source", "run", "width", "height", "content_hash")
    other_rows = [
        create_lesion_row(directory, 20, HTML_NAME, embedding=create_embedding(0), encoder="earlier"),
        create_lesion_row(directory, 21, FORMULA_NAME, tiny=True),
        {name: no_lesion_row[name] for name in identity_column_names} | {"status": "no_lesion"},
        {"image_id": "truncated", "uri": f"{directory}/truncated.jpg", "status": "error", "error": 'damaged: <b>"\n'},
    ]
    return {row["image_id"]: row for row in lesion_rows + other_rows}


@pytest.fixture
def output_directory(tmp_path, rows):
    return write_rows(tmp_path / "out", list(rows.values()))


@pytest.fixture
def client(output_directory):
    with serve_in_thread(output_directory) as url:
        yield Client(url)
