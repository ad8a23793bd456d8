"""Files that outlive a process: where caches live, safe writes, and versioned JSON."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import platformdirs
from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from archloom.errors import ArchloomError

FORMAT = 2


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("ARCHLOOM_CACHE") or platformdirs.user_cache_dir("archloom")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def stamp(path: str) -> str:
    """Changes whenever the file does."""
    try:
        status = os.stat(path)  # noqa: PTH116  # a Path for each of a million files is slow
    except OSError:
        return path  # a broken link; reading it says so
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write; it becomes `path` only once complete, so a crash never leaves half a file."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def check_format(version: int) -> int:
    if version > FORMAT:
        raise ValueError(f"this is format {version} and this archloom reads up to {FORMAT}; upgrade archloom")
    return version


def explain(error: ValidationError) -> str:
    def describe(place: tuple[int | str, ...], message: str) -> str:
        message = message.removeprefix("Value error, ").replace("Extra inputs are not permitted", "no such name")
        return f"{'.'.join(map(str, place))}: {message}" if place else message

    return "; ".join(describe(each["loc"], each["msg"]) for each in error.errors()[:3])


class Value(BaseModel):
    """An immutable, validated record."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def replace(self, **changes: object) -> Self:
        """A copy with these changes, validated as a new value is."""
        return self.model_validate({name: getattr(self, name) for name in self.model_fields_set} | changes)


class Mutable(Value):
    """A record that is changed in place, and validated with each assignment."""

    model_config = ConfigDict(frozen=False, validate_assignment=True, ser_json_inf_nan="constants")


class Document(Value):
    """A value that is stored as a JSON file of its own."""

    format: int = FORMAT

    _known_format = field_validator("format")(check_format)

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(path.read_text(encoding="utf-8-sig", errors="replace"), path)

    @classmethod
    def cached(cls, path: Path) -> Self | None:
        """For what can be made again: None if the file is missing or damaged."""
        try:
            return cls.read(path)
        except FileNotFoundError, ArchloomError:
            return None

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ArchloomError(f"Cannot read {path}: {explain(error)}.") from None

    def write(self, path: Path) -> None:
        write_bytes(path, (self.model_dump_json(indent=1) + "\n").encode())
