"""A text corpus as word numbers, split into training, validation and test parts."""

import gzip
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from archloom.data.listing import Part, part_named_in
from archloom.data.sources import Data, describe_source, is_on_disk, location
from archloom.errors import ArchloomError, names
from archloom.inference.files import is_clutter
from archloom.storage import Value, digest

END, UNKNOWN = "<eos>", "<unk>"
_EXPECTED = "Give a text file, or a folder with train.txt, valid.txt and test.txt."
_SUFFIXES = (".txt", ".tokens", ".txt.gz", ".tokens.gz")
_MOST_WORDS = 50_000
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.1, 100_000
_MOST_UNKNOWN = 0.5
_FEWEST_TOKENS = 300  # for training


class CorpusSummary(Value):
    words: int
    train: int
    validation: int
    test: int
    unknown_share: float  # of the validation tokens
    source: str | None
    training_digest: str  # of the training tokens

    def describe(self) -> list[str]:
        parts = f"{self.train:,} training, {self.validation:,} validation and {self.test:,} test tokens"
        return [f"{self.words:,} words; {parts}. {self.unknown_share:.1%} of the validation tokens are {UNKNOWN}."]


@dataclass(frozen=True)
class Corpus:
    words: list[str]
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    summary: CorpusSummary
    digest: str


def read_corpus(data: Data) -> Corpus:
    """Reads, splits and numbers a text. The vocabulary comes from the training part alone."""
    parts = read_parts(data)
    if "train" not in parts:
        raise ArchloomError(f"{describe_source(data)} has no training text. {_EXPECTED}")
    if parts["train"] in (parts.get("validation"), parts.get("test")):
        raise ArchloomError(f"In {describe_source(data)}, a held-out text is a copy of the training text. Remove it.")
    parts = with_held_out_parts(parts)
    if len(parts["train"]) < _FEWEST_TOKENS:
        raise ArchloomError(
            f"{describe_source(data)} has only {len(parts['train'])} tokens for training, and {_FEWEST_TOKENS} are "
            "the fewest that work. Words are parted by spaces."
        )
    words = _vocabulary(parts["train"])
    train, validation, test = (numbered(parts[part], words) for part in ("train", "validation", "test"))
    if np.mean(train[train != 0] == 1) > _MOST_UNKNOWN:
        raise ArchloomError(
            f"Most words of {describe_source(data)} occur only once, so there is nothing to learn. "
            "Words must be parted by spaces; for characters, put a space between them."
        )
    summary = CorpusSummary(
        words=len(words),
        train=len(train),
        validation=len(validation),
        test=len(test),
        unknown_share=float(np.mean(validation == words.index(UNKNOWN))),
        source=location(data),
        training_digest=digest(train.tobytes()),
    )
    identity = digest(repr([words, *(digest(each.tobytes()) for each in (train, validation, test))]).encode())
    return Corpus(words, train, validation, test, summary, identity)


def with_held_out_parts(given: dict[Part, list[str]]) -> dict[Part, list[str]]:
    """All three parts. Missing ones are cut whole from the training text's end, as neighbouring lines are related."""
    parts = dict(given)
    for part in ("test", "validation"):
        if part not in parts and (length := min(int(_HELD_OUT_SHARE * len(parts["train"])), _MOST_HELD_OUT)):
            parts[part], parts["train"] = parts["train"][-length:], parts["train"][:-length]
    return parts


def read_parts(data: Data) -> dict[Part, list[str]]:
    """The tokens of each part that is given. A single file is training text, whatever its name."""
    if not is_on_disk(data):
        raise ArchloomError(f"A recurrent cell learns from text on disk. {_EXPECTED}")
    if not Path(data).exists():
        raise ArchloomError(f"{describe_source(data)} does not exist. {_EXPECTED}")
    if not (path := Path(data)).is_dir():
        return {"train": read_tokens(path)}
    files: dict[Part, Path] = {}
    for file in sorted(path.iterdir()):
        if file.name.lower().endswith(_SUFFIXES) and not is_clutter(file.name) and (part := part_named_in(file.name)):
            if part in files:
                raise ArchloomError(f"In {path}, {names([files[part].name, file.name])} name one part. Move one away.")
            files[part] = file
    if not files:
        raise ArchloomError(f"No file in {path} is named as a part of a text. {_EXPECTED}")
    return {part: read_tokens(file) for part, file in files.items()}


def read_tokens(path: Path) -> list[str]:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except UnicodeDecodeError:
        text = "\0"
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ArchloomError(f"Cannot unpack {path}: {error}.") from None
    if "\0" in text:
        raise ArchloomError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not (tokens := tokenised(text)):
        raise ArchloomError(f"{path} is empty.")
    return tokens


def tokenised(text: str) -> list[str]:
    """The words between white space, with END after each line that has any."""
    shared: dict[str, str] = {}  # a long text then holds each word once
    lines = filter(None, map(str.split, unicodedata.normalize("NFC", text).splitlines()))
    return [shared.setdefault(word, word) for line in lines for word in (*line, END)]


def _vocabulary(tokens: list[str]) -> list[str]:
    """END, UNKNOWN and the commonest words. Words that occur once are unknown, unless the text has UNKNOWN itself."""
    counts = Counter(tokens)
    fewest = 1 if UNKNOWN in counts else 2
    common = [word for word, count in counts.most_common() if count >= fewest and word not in (END, UNKNOWN)]
    return [END, UNKNOWN, *common[: _MOST_WORDS - 2]]


def numbered(tokens: Sequence[str], words: Sequence[str]) -> np.ndarray:
    numbers = {word: number for number, word in enumerate(words)}
    return np.fromiter((numbers.get(token, numbers[UNKNOWN]) for token in tokens), np.int32, len(tokens))


def as_streams(tokens: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and targets, shaped steps × streams. Every token is a target once; -1 fills the end."""
    padding = -len(tokens) % count
    inputs, targets = np.r_[0, tokens[:-1], [0] * padding], np.r_[tokens, [-1] * padding]  # word 0 is the end of a line
    return inputs.astype(np.int64).reshape(count, -1).T, targets.astype(np.int64).reshape(count, -1).T
