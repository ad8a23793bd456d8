"""What a run has seen: writing that into split.json, and finding those images again in other data."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import product

import numpy as np

from archloom.clock import OffTheClock
from archloom.data.kinship import Kinship
from archloom.data.layout import IMAGE, NONE, Layout
from archloom.data.listing import Entry, Listing, printable
from archloom.data.near_copies import has_known_signs, signs_of
from archloom.data.sources import Data, list_data, location
from archloom.data.splits import TEST, TRAIN, VALIDATION, History, Sides
from archloom.errors import ArchloomError
from archloom.inference.images import PixelRule
from archloom.records.data import Split


def list_as_before(
    data: Data, layout: Layout, earlier: Split | None, downloading: OffTheClock = nullcontext
) -> tuple[Listing, Layout]:
    """The listing and its layout, in which the earlier run's settings stand in for those that are not given now.

    If the data is not the earlier run's, only its groups carry over.
    """
    settings = {name: value for name, value in (earlier.layout if earlier else {}).items() if not getattr(layout, name)}
    if earlier and (earlier.source is None or earlier.source != location(data)):  # data in memory may be any
        settings = {name: value for name, value in settings.items() if name == "group" and value not in (NONE, IMAGE)}
    if not settings:
        return list_data(data, layout, downloading), layout
    named = " ".join(
        f"--{name} {value if isinstance(value, str) else ' '.join(value)}" for name, value in settings.items()
    )
    try:
        listing = list_data(data, combined := layout.replace(**settings), downloading)
    except ArchloomError:
        listing = list_data(data, layout, downloading)
        listing.notes.append(f"The earlier run's {named} does not suit this data, and is not used.")
        return listing, layout
    listing.notes.append(f"As in the earlier run: {named}.")
    return listing, combined


def record_split(kin: Kinship, sides: Sides, fingerprints: np.ndarray, earlier: Split | None) -> Split:
    digests = kin.records["file_digest"].astype(str)

    def files(part: int) -> dict[str, str]:
        members = np.flatnonzero(sides.parts == part).tolist()
        return dict(zip((printable(kin.entries[at].path) for at in members), digests[members].tolist(), strict=True))

    is_seen = sides.parts <= VALIDATION
    return Split(
        train=files(TRAIN),
        validation=files(VALIDATION),
        test=files(TEST),
        inherited=sorted(earlier.seen()) if earlier else [],
        kin=digests[kin.of_any(is_seen) & ~is_seen].tolist(),
        signs=(earlier.signs if earlier else "") + signs_of(fingerprints[is_seen]).tobytes().hex(),
    )


def history_of(split: Split, records: np.ndarray, fingerprints: np.ndarray, layout: Layout) -> History:
    """What the run of `split` did with each image, which is recognised by its file's bytes or as a close copy."""
    digests = records["file_digest"].astype(str).tolist()

    def among(known: set[str]) -> np.ndarray:
        return np.array([each in known for each in digests], bool)

    is_seen, tested = among(split.seen()), among(set(split.test.values()))
    if split.signs and layout.group != IMAGE and len(new := np.flatnonzero(~is_seen & ~tested)):
        is_seen[new] = has_known_signs(fingerprints[new], np.frombuffer(bytes.fromhex(split.signs), np.uint8))
    return History(is_seen, among(set(split.train.values())), among(set(split.validation.values())), tested)


def digests_by_0_4(entries: Sequence[Entry], file_digests: np.ndarray) -> dict[str, PixelRule]:
    """Every digest that 0.4.0 may have given these images, with the rule by which it then decoded them.

    It hashed the `repr` of one list: the images, their groups, an unusual white level, and a mark for a large cache.
    The order of the images depended on the kind of data. What the possible lists share is hashed only once.
    """
    rows = list(zip(entries, file_digests.astype(str).tolist(), strict=True))
    orders = [rows, sorted(rows), sorted(rows, key=lambda row: row[0].path.split("/"))]
    whites = [[], *([2**bits - 1] for bits in range(8, 16))]
    found = {}
    for order in (order for at, order in enumerate(orders) if order not in orders[:at]):
        images = ((entry.label, entry.part, each) for entry, each in order)
        ungrouped = _with_items(hashlib.sha256(f"[{next(images)!r}".encode()), images)
        grouped = _with_items(ungrouped, (entry.group for entry, _ in order if entry.group))
        for start, white, mark in product((ungrouped, grouped), whites, ([], ["hashed at the usual size"])):
            whole = _with_items(start, [*white, *mark])
            whole.update(b"]")
            found[whole.hexdigest()[:20]] = PixelRule.from_metadata({"white": white[0]} if white else {})
    return found


def _with_items(start: hashlib._Hash, items: Iterable[object]) -> hashlib._Hash:
    """A copy of the hash of a list's unfinished `repr`, continued with further items."""
    continued = start.copy()
    for item in items:
        continued.update(f", {item!r}".encode())
    return continued
