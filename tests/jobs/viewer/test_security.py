"""The viewer's access control, and the files that it serves."""

from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from tests.support.command import run_fmlp
from tests.support.viewer import run_view_command


def test_command_listens_on_loopback_only_and_rejects_a_used_port(output_directory):
    with run_view_command(output_directory) as (url, process):
        port = urlsplit(url).port
        assert requests.get(url).status_code == 200
        connections = psutil.Process(process.pid).net_connections()
        assert [entry.laddr for entry in connections if entry.status == "LISTEN"] == [("127.0.0.1", port)]
        output = run_fmlp("view", output_directory, "--port", port, expected_status=2)
        assert f"Cannot listen on --port {port}: address already in use" in output
    assert [path.name for path in output_directory.iterdir() if path.name in ("runs", "lock.json")] == []


def test_every_path_requires_the_token(client):
    base_url, token = client.url.rstrip("/").rsplit("/", 1)
    for path in ("", "main.js", "api/rows"):
        assert requests.get(client.url + path).status_code == 200
        for prefix in ("", "é/", f"{token[:-1]}/", f"{token}0/", f"x/{token}/"):
            response = requests.get(f"{base_url}/{prefix}{path}")
            assert response.status_code == 403
            assert token not in response.text


def test_foreign_host_or_origin_is_rejected(client, rows, output_directory):
    port, row = urlsplit(client.url).port, rows["lesion_000"]
    body = {"uri": row["uri"], "content_hash": row["content_hash"], "excluded": True}
    for headers in (
        {"Host": f"example.org:{port}"},
        {"Host": f"localhost.example.org:{port}"},
        {"Origin": "https://example.org"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
    ):
        assert requests.get(client.url, headers=headers).status_code == 403
        assert requests.post(f"{client.url}api/exclusion", json=body, headers=headers).status_code == 403
    assert not (output_directory / "corrections").exists()

    tunnel_headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert requests.post(f"{client.url}api/exclusion", json=body, headers=tunnel_headers).status_code == 200


def test_images_are_not_cacheable_or_embeddable(client, rows):
    headers = requests.get(f"{client.url}api/image", {"uri": rows["lesion_000"]["uri"]}).headers
    assert (headers["Cache-Control"], headers["Cross-Origin-Resource-Policy"]) == ("no-store", "same-origin")
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


@pytest.mark.parametrize("path", ["image", "thumbnail", "mask", "lesion"])
def test_file_that_the_table_does_not_list_is_not_served(client, rows, path):
    listed_file = Path(rows["lesion_000"]["uri"])
    unlisted_file = listed_file.with_name("unlisted.jpg")
    unlisted_file.write_bytes(listed_file.read_bytes())
    assert "no row" in client.get(path, 404, uri=str(unlisted_file), part=0)["error"]


def test_listed_file_is_not_served_after_its_content_changes(client, rows):
    Path(rows["lesion_000"]["uri"]).write_bytes(Path(rows["lesion_001"]["uri"]).read_bytes())
    assert "has changed" in client.get("image", 404, uri=rows["lesion_000"]["uri"])["error"]


def test_only_static_files_are_served_by_name(client):
    for name in ("app.py", "..%2Fapp.py", "%2E%2E/app.py", "index.html"):
        assert requests.get(client.url + name).status_code in (403, 404)
