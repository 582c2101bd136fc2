"""Reading zip and tar files in place."""

import os
import random
import struct
import tarfile
import tracemalloc
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmlp_core.imaging.decode import MAX_FILE_BYTES
from fmlp_core.imaging.errors import InvalidImageError
from fmlp_jobs.storage import resolve_location
from fmlp_jobs.storage.archive import ArchiveLocation
from fmlp_jobs.storage.local import LocalLocation
from tests.support.archive import write_archive_file

CONTENTS = {
    "a.jpg": random.Random(0).randbytes(50_000),
    "set/b c!@1.png": b"compressible " * 1000,
    f"set/{'long' * 50}/Müller.jpg": b"x",
    "empty.jpg": b"",
}
parametrize_archive_name = pytest.mark.parametrize("archive_name", ["data.zip", "data.tar"])


def list_members(path):
    return {entry.path: entry for entry in ArchiveLocation(resolve_location(str(path))).walk()}


def read_members(path):
    return {name: resolve_location(entry.fetch_uri).read() for name, entry in list_members(path).items()}


def overwrite_bytes(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


@parametrize_archive_name
def test_members_are_read_by_either_uri_on_each_backend(tmp_path, output_uri, archive_name):
    archive_uri = f"{output_uri}/{archive_name}"
    resolve_location(archive_uri).write(write_archive_file(tmp_path / archive_name, CONTENTS).read_bytes())
    assert read_members(archive_uri) == CONTENTS
    for name, entry in list_members(archive_uri).items():
        assert (entry.uri, entry.size) == (f"{archive_uri}!/{name}", len(CONTENTS[name]))
        assert resolve_location(entry.uri).read() == CONTENTS[name]
    assert len(list(resolve_location(f"{archive_uri}!/set/").walk())) == 2
    with pytest.raises(FileNotFoundError):
        resolve_location(f"{archive_uri}!/absent.jpg").read()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_compression_methods_are_read(tmp_path, compression):
    assert read_members(write_archive_file(tmp_path / "data.zip", CONTENTS, compression)) == CONTENTS


def test_zip64_long_header_and_leading_data_are_read(tmp_path):
    path = tmp_path / "data.zip"
    path.write_bytes(b"a self-extracting program")
    info = zipfile.ZipInfo("a.jpg")
    info.extra = struct.pack("<HH", 0xCAFE, 5000) + bytes(5000)
    with zipfile.ZipFile(path, "a") as archive, archive.open(info, "w", force_zip64=True) as member:
        member.write(b"content")
    assert read_members(path) == {"a.jpg": b"content"}


@parametrize_archive_name
def test_fetch_uri_requires_one_range_read_of_the_member(tmp_path, monkeypatch, archive_name):
    contents = {f"{index}.jpg": os.urandom(10_000) for index in range(50)}
    entry = list_members(write_archive_file(tmp_path / archive_name, contents))["25.jpg"]
    byte_counts, read_range = [], LocalLocation.read_range

    def record_read(location, offset, byte_count):
        byte_counts.append(byte_count)
        return read_range(location, offset, byte_count)

    monkeypatch.setattr(LocalLocation, "read_range", record_read)
    monkeypatch.delattr(ArchiveLocation, "_get_index")
    assert resolve_location(entry.fetch_uri).read() == contents["25.jpg"]
    assert len(byte_counts) == 1 and byte_counts[0] < 13_000


@parametrize_archive_name
def test_rewriting_the_archive_changes_only_the_versions_of_edited_members(tmp_path, archive_name):
    path = write_archive_file(tmp_path / archive_name, {"same.jpg": b"same", "edited.jpg": b"old"})
    old_entries = list_members(path)
    write_archive_file(path, {"first.jpg": bytes(20_000), "edited.jpg": b"new", "same.jpg": b"same"})
    new_entries = list_members(path)
    assert [name for name, entry in old_entries.items() if entry.version != new_entries[name].version] == ["edited.jpg"]
    with pytest.raises(OSError, match="replaced during the run"):
        resolve_location(old_entries["same.jpg"].fetch_uri).read()


def test_edit_of_a_bitmap_in_a_tar_without_timestamps_changes_its_version(tmp_path):
    path = write_archive_file(tmp_path / "data.tar", {"mask.bmp": bytes(9000) + b"0"})
    old_version = list_members(path)["mask.bmp"].version
    write_archive_file(path, {"mask.bmp": bytes(9000) + b"1"})
    os.utime(path, (1, 1))
    assert list_members(path)["mask.bmp"].version != old_version


def test_names_are_normalized(tmp_path):
    names = ["./a.jpg", "/b.jpg", "set\\c.jpg", "../../d.jpg", "directory/", "M..ller.jpg"]
    path = write_archive_file(tmp_path / "data.zip", dict.fromkeys(names, b""))
    path.write_bytes(path.read_bytes().replace(b"M..ller", "Müller".encode()))  # UTF-8 without its flag
    assert list(list_members(path)) == ["a.jpg", "b.jpg", "set/c.jpg", "d.jpg", "Müller.jpg"]


def test_links_in_a_tar_have_the_content_of_their_targets(tmp_path):
    (directory := tmp_path / "set").mkdir()
    (directory / "a.jpg").write_bytes(b"content")
    (directory / "hard.jpg").hardlink_to(directory / "a.jpg")
    (directory / "soft.jpg").symlink_to("a.jpg")
    with tarfile.open(tmp_path / "data.tar", "w") as archive:
        archive.add(directory, "./set")
    assert read_members(tmp_path / "data.tar") == {f"set/{name}.jpg": b"content" for name in ("a", "hard", "soft")}


@parametrize_archive_name
@given(retained_fraction=st.floats(0, 0.9))
def test_truncated_archive_is_never_a_shorter_listing(tmp_path_factory, archive_name, retained_fraction):
    contents = {f"{index}.jpg": bytes(512) for index in range(100)}
    path = write_archive_file(tmp_path_factory.mktemp("archive") / archive_name, contents)
    os.truncate(path, int(path.stat().st_size * retained_fraction) // 256 * 256)
    with pytest.raises(OSError, match="incomplete"):
        list_members(path)


def test_damaged_tar_header_raises_instead_of_ending_the_listing(tmp_path):
    path = write_archive_file(tmp_path / "data.tar", {"a.jpg": b"a", "b.jpg": b"b"})
    overwrite_bytes(path, 1024, b"damage")
    with pytest.raises(OSError, match="damaged"):
        list_members(path)


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_damaged_zip_member_raises_and_leaves_the_others_readable(tmp_path, compression):
    path = write_archive_file(tmp_path / "data.zip", CONTENTS, compression)
    overwrite_bytes(path, 10_000, b"damage")
    with pytest.raises(OSError, match="damaged at this member"):
        resolve_location(f"{path}!/a.jpg").read()
    assert resolve_location(f"{path}!/set/b c!@1.png").read() == CONTENTS["set/b c!@1.png"]


def write_patched_zip(directory, content, field_offset, field_bytes):
    """Write a zip file with one member, and overwrite a field of its entry in the central directory."""
    path = write_archive_file(directory / "data.zip", {"a.jpg": content})
    overwrite_bytes(path, path.read_bytes().rindex(b"PK\x01\x02") + field_offset, field_bytes)
    return path


@pytest.mark.parametrize(
    ("stated_size", "expected_error"), [(MAX_FILE_BYTES + 1, InvalidImageError), (1000, OSError)], ids=["over", "false"]
)
def test_member_is_not_inflated_past_the_limit_or_its_stated_size(tmp_path, stated_size, expected_error):
    path = write_patched_zip(tmp_path, bytes(20_000_000), 24, struct.pack("<I", stated_size))
    tracemalloc.start()
    with pytest.raises(expected_error):
        read_members(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2_000_000


@pytest.mark.parametrize(("field_offset", "value", "cause"), [(8, b"\x01", "encrypted"), (10, b"\x09", "deflate64")])
def test_unsupported_zip_is_rejected_with_the_cause(tmp_path, field_offset, value, cause):
    with pytest.raises(OSError, match=f"a.jpg is .*{cause}; unpack the archive first"):
        list_members(write_patched_zip(tmp_path, b"content", field_offset, value))
