"""The exceptions that users are meant to see."""

from collections.abc import Iterable


class ArchloomError(Exception):
    """A problem that the user can put right. The message names the cause and the cure."""


class TrainingError(ArchloomError):
    """Another network, or other settings, may still train."""


class DivergedError(TrainingError):
    def __init__(
        self, message: str = "Training diverged. Try a lower learning_rate in the [training] settings."
    ) -> None:
        super().__init__(message)


def names(items: Iterable[str], most: int = 5) -> str:
    """For a message: the first few in order, and how many more there are."""
    ordered = sorted(items)
    return ", ".join(map(repr, ordered[:most])) + (f" and {len(ordered) - most:,} more" if len(ordered) > most else "")


def first_line(error: BaseException) -> str:
    """The start of a library's message, to be quoted in one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__
