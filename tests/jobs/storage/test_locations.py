"""The storage interface, on a local directory and on an S3 server."""

import errno
import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from fmlp_jobs.storage import ConflictError, resolve_location

PATHS_WITH_SPECIAL_CHARACTERS = ["a b.jpg", "é/ü#1 [x]%20+.png", "level1/level2/=1&2?.tif"]


def test_walk_lists_paths_with_special_characters_under_readable_uris(output_uri):
    directory = resolve_location(output_uri)
    for path in PATHS_WITH_SPECIAL_CHARACTERS:
        (directory / path).write(path.encode())
    (resolve_location(f"{output_uri}-sibling") / "other.jpg").write(b"")

    entries = list(directory.walk())

    assert sorted(entry.path for entry in entries) == sorted(PATHS_WITH_SPECIAL_CHARACTERS)
    assert all(resolve_location(entry.uri).read() == entry.path.encode() for entry in entries)


def test_missing_location_has_no_content_and_no_entries(output_uri):
    missing_location = resolve_location(output_uri) / "missing"
    assert missing_location.read_if_exists() is None
    assert not list(missing_location.walk())


def test_write_raises_conflict_on_stale_version(output_uri):
    directory = resolve_location(output_uri)
    file, staging_directory = directory / "table/part", directory / ".staging"

    first_version = file.write_if_version(b"first", None, staging_directory)
    with pytest.raises(ConflictError):
        file.write_if_version(b"concurrent", None, staging_directory)
    second_version = file.write_if_version(b"second", first_version, staging_directory)
    with pytest.raises(ConflictError):
        file.write_if_version(b"stale", first_version, staging_directory)

    assert file.read_versioned() == (b"second", second_version)
    assert [(entry.path, entry.version) for entry in (directory / "table").walk()] == [("part", second_version)]


def test_open_returns_seekable_reader(output_uri):
    file, data = resolve_location(output_uri) / "file", os.urandom(100_000)
    file.write(data)
    with file.open() as reader:
        reader.seek(-8, os.SEEK_END)
        assert reader.read() == data[-8:]
        reader.seek(30_000)
        assert reader.read(50_000) == data[30_000:80_000]


def test_stat_and_read_range_agree_with_the_listing(output_uri):
    directory = resolve_location(output_uri)
    file = directory / "file"
    assert file.get_version() is None
    file.write(b"0123456789")
    assert [file.stat()] == list(directory.walk())
    assert [file.read_range(offset, 4) for offset in (2, 8, 10)] == [b"2345", b"89", b""]


def test_conditional_write_to_another_file_system_is_atomic_in_that_directory(tmp_path, monkeypatch):
    real_replace = Path.replace

    def replace_within_directory(source, destination):
        if source.parent != destination.parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return real_replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_within_directory)
    directory = resolve_location(str(tmp_path))
    version = (directory / "reports/page").write_if_version(b"page", None, directory / ".staging")
    assert (directory / "reports/page").read_versioned() == (b"page", version)


@pytest.mark.parametrize("size", [10, 6 * 2**20], ids=["one request", "multipart"])
def test_open_writer_replaces_the_file_only_on_success(output_uri, monkeypatch, size):
    monkeypatch.setattr("fmlp_jobs.storage.s3.UPLOAD_PART_BYTES", 5 * 2**20)
    directory, data = resolve_location(output_uri), os.urandom(size)
    with (directory / "file").open_writer() as writer:
        writer.write(data)
    with pytest.raises(KeyboardInterrupt), (directory / "file").open_writer() as writer:
        writer.write(b"partial")
        raise KeyboardInterrupt
    assert (directory / "file").read() == data
    assert [entry.path for entry in directory.walk()] == ["file"]


def test_open_reads_empty_file(output_uri):
    file = resolve_location(output_uri) / "file"
    file.write(b"")
    with file.open() as reader:
        assert reader.read() == b""


def test_walk_follows_symlinks_and_skips_cycles_and_special_files(tmp_path):
    (tmp_path / "target").mkdir()
    (tmp_path / "target" / os.fsdecode(b"caf\xe9.jpg")).write_bytes(b"latin-1 name")
    (tmp_path / "source").mkdir()
    (tmp_path / "source/link").symlink_to(tmp_path / "target")
    (tmp_path / "source/cycle").symlink_to(tmp_path / "source")
    os.mkfifo(tmp_path / "source/pipe.jpg")

    (entry,) = resolve_location(str(tmp_path / "source")).walk()

    assert resolve_location(entry.uri.encode().decode()).read() == b"latin-1 name"


def clear_inode(stat_result):
    attributes = {name: getattr(stat_result, name) for name in dir(stat_result) if name.startswith("st_")}
    return SimpleNamespace(**attributes | {"st_ino": 0, "st_dev": 0})


class WindowsDirEntry:
    """An `os.DirEntry` whose `stat()` has `st_ino` and `st_dev` set to 0, as it does on Windows."""

    def __init__(self, entry):
        self._entry = entry

    def __getattr__(self, name):
        return getattr(self._entry, name)

    def stat(self):
        return clear_inode(self._entry.stat())


@pytest.mark.parametrize("has_inode_numbers", [True, False], ids=["windows", "file system without inodes"])
def test_walk_lists_nested_directories_when_inode_is_zero(tmp_path, monkeypatch, has_inode_numbers):
    expected_paths = ["a/1.jpg", "a/b/2.jpg", "a/b/c/3.jpg"]
    directory = resolve_location(str(tmp_path))
    for path in expected_paths:
        (directory / path).write(b"")
    (tmp_path / "a/b/cycle").symlink_to(tmp_path / "a")
    real_scandir, real_stat = os.scandir, os.stat

    @contextmanager
    def scan_like_windows(path):
        with real_scandir(path) as entries:
            yield map(WindowsDirEntry, entries)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_like_windows)
        if not has_inode_numbers:
            patch.setattr(os, "stat", lambda path, **options: clear_inode(real_stat(path, **options)))
        listed_paths = sorted(entry.path for entry in directory.walk())

    assert listed_paths == expected_paths
