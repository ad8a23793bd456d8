"""The files in a zip or tar archive. Nothing is extracted by name, so no member can choose where it lands."""

import gzip
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import suppress
from pathlib import Path

from archloom.data.listing import Entry, Listing, printable
from archloom.data.packs import Pack, refuse_a_bomb
from archloom.data.table import TABLE_SUFFIXES
from archloom.errors import ArchloomError, first_line
from archloom.inference.files import is_clutter, is_image_name

_LARGEST_MEMBER = 1 << 30
_LONGEST_PADDING = 1 << 24
_UTF8_FLAG = 0x800
_CODEC_ERRORS = (gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd.ZstdError)
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, *_CODEC_ERRORS, EOFError, RuntimeError)

type Name = tuple[str, ...]
type Members = Iterator[tuple[Name, bytes | Name]]  # the content, or the member that a link points to


def fill_from_archive(archive: Path, pack: Pack) -> Listing:
    """Copies the archive's images and tables into the pack, and lists them without labels."""
    spans: dict[Name, tuple[int, int]] = {}
    links: dict[Name, Name] = {}
    try:
        for name, content in _zip_members(archive) if archive.suffix.lower() == ".zip" else _tar_members(archive):
            if isinstance(content, bytes):
                spans[name] = pack.add(content)
            else:
                links[name] = content
    except DAMAGE as error:
        reason = first_line(error)
        raise ArchloomError(f"Cannot unpack {archive}: {reason}. Fetch it again, or unpack it yourself.") from None
    files = dict(spans)
    for name, target in links.items():
        if _is_wanted(archive, name, 0):  # one that leads out of the archive is empty, and so reported as unreadable
            spans[name] = files.get(target, (0, 0))
        elif target and not any(map(is_clutter, name)):
            spans |= {
                name + below[len(target) :]: span for below, span in files.items() if below[: len(target)] == target
            }
    return Listing(archive, [Entry("/".join(name), "", "train", span=spans[name]) for name in sorted(spans)])


def _parts(name: str) -> Name:
    return tuple(part for part in printable(name.replace("\\", "/")).split("/") if part not in ("", ".", ".."))


def _is_wanted(archive: Path, name: Name, size: int) -> bool:
    is_table = bool(name) and name[-1].lower().endswith(TABLE_SUFFIXES) and 0 < size <= _LARGEST_MEMBER
    wanted = bool(name) and (is_table or is_image_name(name[-1])) and not any(map(is_clutter, name))
    if wanted and size > _LARGEST_MEMBER:
        raise ArchloomError(f"{'/'.join(name)} in {archive} unpacks to over 1 GB, which is too much for one image.")
    return wanted


def _zip_members(archive: Path) -> Members:
    with zipfile.ZipFile(archive) as opened:
        refuse_a_bomb(archive, sum(member.file_size for member in opened.infolist()))
        for member in opened.infolist():
            text = member.filename
            if not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so
                with suppress(UnicodeError):
                    text = text.encode("cp437").decode()
            if not member.is_dir() and _is_wanted(archive, name := _parts(text), member.file_size):
                yield name, opened.read(member)


def _tar_members(archive: Path) -> Members:
    with tarfile.open(archive, encoding="utf-8") as opened:
        unpacked = 0
        for member in opened:
            refuse_a_bomb(archive, unpacked := unpacked + member.size)
            name = _parts(member.name)
            if member.issym() or member.islnk():
                base = posixpath.dirname(member.name) if member.issym() else ""
                yield name, _parts(posixpath.normpath(posixpath.join(base, member.linkname)))
            elif member.isfile() and _is_wanted(archive, name, member.size) and (file := opened.extractfile(member)):
                yield name, file.read()
        # The library takes a cut between two members for the end, which a whole archive marks with zeros.
        opened.fileobj.seek(opened.offset)
        if opened.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it is cut off")
        opened.fileobj.read(_LONGEST_PADDING)  # a compressed stream is checked when its end is reached
