"""The index of a zip or uncompressed tar file, and the reading of one member from its byte range alone."""

import errno
import io
import posixpath
import struct
import tarfile
import zipfile
import zlib
from typing import BinaryIO, NamedTuple

from fmlp_core.imaging.decode import check_file_size
from fmlp_jobs.storage.base import Location

_TAR_METHOD = 2**16  # outside the range of zip's compression methods
_TAR_SAMPLE_BYTES = 4096  # tar has no checksum of a member's data, so one is computed from this many leading bytes
_FIXED_SIZE_EXTENSIONS = (".bmp", ".tif", ".tiff", ".dcm")  # an edit may preserve the size and the checksum

_ZIP_HEADER = struct.Struct("<4s22xHH")  # a member's local header: signature, name length, extra field length
_ZIP_HEADER_SIGNATURE = b"PK\x03\x04"
_ZIP_HEADER_READ_BYTES = 2048  # the index omits the header length; a longer header requires a second request
_ZIP_ENCRYPTED_FLAG, _ZIP_UTF8_FLAG = 0x1, 0x800
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


class MemberExtent(NamedTuple):
    """The byte range, compression method and checksum with which a member is read and verified without the index."""

    offset: int  # the byte offset of the header in a zip file, or of the data in a tar file
    method: int
    stored_size: int
    size: int
    checksum: int  # CRC-32


class Member(NamedTuple):
    """An entry of the index. Its `version` does not depend on the other members or on its offset."""

    extent: MemberExtent
    version: str


def read_index(archive: Location, archive_version: str) -> dict[str, Member]:
    """Return the files in `archive` by path. For a duplicate path, the last member is used, as in extraction.

    Raises:
        OSError: The archive is unreadable, truncated or damaged, or its members cannot be read by byte range.
    """
    with archive.open() as file:
        try:
            if archive.uri.lower().endswith(".zip"):
                return _read_zip_index(file)
            return _read_tar_index(file, archive_version)
        except (zipfile.BadZipFile, tarfile.TarError, ValueError, NotImplementedError) as error:
            message = f"it is incomplete, damaged, or not a zip or uncompressed tar file ({error})"
            raise OSError(errno.EIO, message) from error


def read_member(archive: Location, extent: MemberExtent) -> bytes:
    """Return a member's content. No more than `extent.size` bytes are decompressed, regardless of the stored data.

    Raises:
        InvalidImageError: The member exceeds the size limit of a file. Nothing was read.
        OSError: The archive is unreadable, damaged at this member, or was replaced since `extent` was listed.
    """
    check_file_size(max(extent.size, extent.stored_size))
    if extent.method == _TAR_METHOD:
        data = archive.read_range(extent.offset, extent.size) if extent.size else b""
        checksum = zlib.crc32(data[:_TAR_SAMPLE_BYTES])
    else:
        import deflate  # inflates and checksums a JPEG in two thirds of zlib's time

        data = _decompress_zip_member(_fetch_zip_member(archive, extent), extent)
        checksum = deflate.crc32(data)
    if len(data) != extent.size or checksum != extent.checksum:
        raise _create_mismatch_error()
    return data


def _create_mismatch_error() -> OSError:
    return OSError(errno.EIO, "the archive is damaged at this member, or was replaced during the run")


def _normalize_path(name: str) -> str:
    """Return a member's name without `.` and `..` segments or a leading slash."""
    return posixpath.normpath(f"/{name.lstrip('/')}")[1:]


def _read_zip_index(file: BinaryIO) -> dict[str, Member]:
    members = {}
    for info in zipfile.ZipFile(file).infolist():
        name = _decode_zip_name(info).replace("\\", "/")  # some Windows programs write backslashes
        if name.endswith("/"):
            continue
        if info.flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise OSError(errno.ENOTSUP, f"{name} is encrypted; unpack the archive first")
        if info.compress_type not in _ZIP_METHODS:
            method = zipfile.compressor_names.get(info.compress_type, info.compress_type)  # type: ignore[attr-defined]
            raise OSError(errno.ENOTSUP, f"{name} is compressed by the method {method}; unpack the archive first")
        extent = MemberExtent(info.header_offset, info.compress_type, info.compress_size, info.file_size, info.CRC)
        members[_normalize_path(name)] = Member(extent, f"{info.file_size}-{info.CRC:08x}")
    return members


def _decode_zip_name(info: zipfile.ZipInfo) -> str:
    """Return the member's name. macOS writes UTF-8 without the flag for it, which `zipfile` decodes as CP437."""
    if info.filename.isascii() or info.flag_bits & _ZIP_UTF8_FLAG:
        return info.filename
    try:
        return info.filename.encode("cp437").decode()
    except UnicodeError:
        return info.filename


def _fetch_zip_member(archive: Location, extent: MemberExtent) -> memoryview:
    """Return the stored data that follows the member's header."""
    block = archive.read_range(extent.offset, _ZIP_HEADER_READ_BYTES + extent.stored_size)
    if len(block) < _ZIP_HEADER.size or not block.startswith(_ZIP_HEADER_SIGNATURE):
        raise _create_mismatch_error()
    _, name_length, extra_length = _ZIP_HEADER.unpack_from(block)
    header_length = _ZIP_HEADER.size + name_length + extra_length
    if header_length > _ZIP_HEADER_READ_BYTES:
        block = archive.read_range(extent.offset, header_length + extent.stored_size)
    return memoryview(block)[header_length : header_length + extent.stored_size]


def _decompress_zip_member(stored_data: memoryview, extent: MemberExtent) -> bytes:
    import deflate

    if extent.method == zipfile.ZIP_STORED or not extent.size:
        return bytes(stored_data[: extent.size])
    try:
        if extent.method == zipfile.ZIP_DEFLATED:
            return bytes(deflate.deflate_decompress(stored_data, extent.size))
        info = zipfile.ZipInfo()
        info.compress_type, info.compress_size, info.file_size = extent.method, extent.stored_size, extent.size
        return zipfile.ZipExtFile(io.BytesIO(stored_data), "r", info).read(extent.size)
    except Exception as error:  # each decompressor has its own exception types
        raise _create_mismatch_error() from error


def _read_tar_index(file: BinaryIO, archive_version: str) -> dict[str, Member]:
    members: dict[str, Member] = {}
    link_targets = {}
    with tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="backslashreplace") as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # this list uses 1 KB per member
            path = _normalize_path(info.name)
            if info.issparse():
                raise OSError(errno.ENOTSUP, f"{path} is a sparse file; unpack the archive first")
            if info.isreg():
                members[path] = _create_tar_member(file, info, archive_version)
            elif info.islnk() or info.issym():
                base_directory = posixpath.dirname(path) if info.issym() else ""
                link_targets[path] = _normalize_path(posixpath.join(base_directory, info.linkname))
        # `tarfile` treats a missing or invalid header as end of file, so later members would appear to be deleted.
        file.seek(tar.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no valid header at byte {tar.offset}")
    return members | {path: members[target] for path, target in link_targets.items() if target in members}


def _create_tar_member(file: BinaryIO, info: tarfile.TarInfo, archive_version: str) -> Member:
    file.seek(info.offset_data)
    checksum = zlib.crc32(file.read(min(info.size, _TAR_SAMPLE_BYTES)))
    # Programs that generate tar files often leave the modification time at 0.
    requires_archive_version = not info.mtime and info.name.lower().endswith(_FIXED_SIZE_EXTENSIONS)
    version = f"{info.size}-{archive_version if requires_archive_version else int(info.mtime)}-{checksum:08x}"
    return Member(MemberExtent(info.offset_data, _TAR_METHOD, info.size, info.size, checksum), version)
