"""Files from the Hugging Face hub: from its cache if they are there, and with the real cause if they cannot be had."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from archloom.clock import OffTheClock
from archloom.errors import ArchloomError, first_line
from archloom.progress import say

_RETRY_SECONDS = 1
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_A_FOLDER = "or give a folder of weights in place of the name"
_outages: ContextVar[list[str]] = ContextVar("outages")


class UnreachableWeightsError(ArchloomError):
    def __init__(self, repository: str, reason: str) -> None:
        super().__init__(repository, reason)

    def __str__(self) -> str:
        return "Cannot download {} from huggingface.co: {}.".format(*self.args)


class MissingFileError(UnreachableWeightsError):
    """The repository exists, but has no file of that name."""


@contextmanager
def remembering_outages() -> Iterator[None]:
    """Within the block, a hub that has been found down is not asked again."""
    with _outages.set([]):
        yield


def fetch(repository: str, file: str, revision: str | None, downloading: OffTheClock) -> Path:
    """The file's place in the cache. Reading a cached one takes no request, and so works offline."""
    outages = _outages.get([])
    try:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file, None, revision), str):
            return Path(cached)
        if not outages:
            with downloading():
                _ask_for(huggingface_hub.hf_hub_url(repository, file, revision=revision))
                say(f"Downloading {file} of {repository} (first use only)")
                return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the hub client passes on whatever its HTTP library raises
        # It also reports many failures as a file that is missing from the cache.
        cause = error.__cause__ or error if isinstance(error, errors.LocalEntryNotFoundError) else error
        if isinstance(cause, errors.EntryNotFoundError) and _status(cause):
            raise MissingFileError(repository, f"it has no {file}. Choose a model in timm's layout") from error
        if reason := _refusal(cause):
            raise UnreachableWeightsError(repository, reason) from error
        outages.append(_outage(cause))
    raise UnreachableWeightsError(repository, outages[0])


def commit_of(file: Path) -> str:
    """The commit of a cached file, which is the name of its folder."""
    return file.parent.name


def _ask_for(url: str) -> None:
    """Raises if the hub will not serve the file. A download would first retry for 23 s, with no setting for less."""
    try:
        huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:
        status = _status(error)  # 0 if the connection has failed
        may_pass = status in (0, HTTPStatus.TOO_MANY_REQUESTS) or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        if isinstance(error, errors.OfflineModeIsEnabled) or not may_pass:
            raise
        time.sleep(_RETRY_SECONDS)
        huggingface_hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)


def _status(error: BaseException) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


def _refusal(error: BaseException) -> str | None:
    """The cause and cure of a failure that concerns this model alone; None for any other failure."""
    status = _status(error)
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Accept its terms on its page, and {_LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return "it has no such revision. Check what follows the @"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status == HTTPStatus.NOT_FOUND:
        return f"it was not found, or is private. Check the name, or {_LOG_IN}"
    if status == HTTPStatus.UNAUTHORIZED:
        return f"the access token is wrong or has expired (401). Remove it, or {_LOG_IN}"
    if status == HTTPStatus.FORBIDDEN:
        return f"access is forbidden (403). Check what your token and any proxy allow, {_A_FOLDER}"
    # The client's Rust downloader gives the text of an error, but not its number.
    if any(getattr(error, "errno", None) == each or os.strerror(each) in str(error) for each in _NO_ROOM):
        return f"the disk of {constants.HF_HUB_CACHE} is full. Make room, or set HF_HUB_CACHE to another folder"
    if isinstance(error, OSError) and error.filename:
        return f"cannot write {error.filename}: {error.strerror}. Set HF_HUB_CACHE to another folder"
    return None


def _outage(error: BaseException) -> str:
    """The cause and cure of a failure that would stop every download."""
    status = _status(error)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f"offline mode is on, and it is not in the cache. Unset HF_HUB_OFFLINE, {_A_FOLDER}"
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"there have been too many requests (429). Wait some minutes, or {_LOG_IN} for a higher limit"
    if status:
        return f"the server is failing ({status}). Try again later, {_A_FOLDER}"
    return f"{first_line(error)}. Check the connection, {_A_FOLDER}"
