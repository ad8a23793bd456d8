"""Finding the near-copies among many images, in time that grows about as their number does.

Fingerprints are sorted by random hyperplanes again and again, which brings similar ones close together
(locality-sensitive hashing). Only such neighbours are compared by their thumbnails, the most similar first.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from archloom.cores import usable_cores
from archloom.data.fingerprints import LENGTH, Kind, chance_similarity, similarity
from archloom.data.likeness import are_near_copies

# Pairs are cached under this number. Raise it with any change, here or in likeness.py, that finds other pairs.
RULE_VERSION = 1

_SORTINGS, _PLANES, _NEIGHBOURS = 40, 16, 16
_MOST_DIFFERING_SIGNS, _MOST_SIGNS_OF_A_COPY = 44, 12  # of a pattern's 121
_LEAST_SIMILARITY = 0.55, 0.7  # of scenes, and of the other kinds
_MOST_DOUBTFUL = 2000  # pairs whose similarity could be chance; among many smooth images there are too many to try
_MOST_FAILURES, _MOST_ROUNDS = 2, 8  # comparisons for one image
_PAIRS_AT_ONCE, _ROWS_AT_ONCE = 192, 4096

type Thumbnails = Callable[[np.ndarray], np.ndarray]  # from rows to their thumbnails


def find_near_copies(fingerprints: np.ndarray, labels: np.ndarray, thumbnails: Thumbnails) -> np.ndarray:
    """Pairs of rows, enough of them to connect all the near-copies of each picture."""
    pairs, kinds = _candidates(fingerprints, labels)
    found, failures = np.empty((0, 2), pairs.dtype), np.zeros(len(labels), int)
    for _ in range(_MOST_ROUNDS):
        families = connected(len(labels), found)[pairs]
        is_open = (families[:, 0] != families[:, 1]) & (failures[pairs].min(1) < _MOST_FAILURES)
        pairs, kinds, families = pairs[is_open], kinds[is_open], families[is_open]
        if not len(pairs):
            break
        # Each image's most similar pair, but only one between any two families.
        images, firsts = np.unique(pairs, return_index=True)
        chosen = np.unique(firsts[failures[images] < _MOST_FAILURES] // 2)
        chosen = chosen[np.unique(np.sort(families[chosen]) @ [len(labels), 1], return_index=True)[1]]
        agree = _compare(pairs[chosen], kinds[chosen], thumbnails)
        found = np.concatenate([found, pairs[chosen[agree]]])
        np.add.at(failures, pairs[chosen[~agree]], 1)
        pairs, kinds = np.delete(pairs, chosen, 0), np.delete(kinds, chosen)
    return found


def _compare(pairs: np.ndarray, kinds: np.ndarray, thumbnails: Thumbnails) -> np.ndarray:
    def block(rows: np.ndarray) -> np.ndarray:
        first, second = np.split(thumbnails(pairs[rows].T.ravel()), 2)
        chunks = _in_chunks(np.arange(len(rows)), _PAIRS_AT_ONCE)
        return np.concatenate([are_near_copies(first[each], second[each], kinds[rows[each]]) for each in chunks])

    cores = usable_cores()
    blocks = _in_chunks(np.arange(len(pairs)), min(_ROWS_AT_ONCE, max(_PAIRS_AT_ONCE, len(pairs) // cores + 1)))
    with ThreadPoolExecutor(cores) as threads:
        return np.concatenate(list(threads.map(block, blocks)))


def signs_of(fingerprints: np.ndarray) -> np.ndarray:
    """The signs of each pattern in 16 bytes, except for diagrams. They identify close copies, but show no picture."""
    return np.packbits(fingerprints["pattern"][fingerprints["kind"] != Kind.DIAGRAM] > 0, 1)


def has_known_signs(fingerprints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which images are close copies of earlier ones, of which only the signs are `known`."""
    bits = np.concatenate([fingerprints["pattern"] > 0, np.unpackbits(known.reshape(-1, -(-LENGTH // 8)), 1, LENGTH)])
    pairs = _neighbours(2 * bits.astype(np.int8) - 1)
    pairs = pairs[(bits[pairs[:, 0]] != bits[pairs[:, 1]]).sum(1) <= _MOST_SIGNS_OF_A_COPY]
    families = connected(len(bits), pairs)
    is_known = np.isin(families[: len(fingerprints)], families[len(fingerprints) :])
    return is_known & np.isin(fingerprints["kind"], (Kind.SCENE, Kind.OBJECT))


def connected(count: int, pairs: np.ndarray) -> np.ndarray:
    """Connected components: for each node, the lowest that the pairs link it to. The small install lacks SciPy."""
    lowest = np.arange(count)
    while len(pairs := pairs[lowest[pairs[:, 0]] != lowest[pairs[:, 1]]]):
        np.minimum.at(lowest, lowest[pairs].max(1), lowest[pairs].min(1))
        while not np.array_equal(lowest, further := lowest[lowest]):
            lowest = further
    return lowest


def _candidates(fingerprints: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs that are worth comparing, the most similar first, and the kind that each is judged as."""
    patterns = fingerprints["pattern"]
    pairs = _neighbours(patterns)
    alike = np.concatenate([similarity(*patterns[some.T]) for some in _in_chunks(pairs, _ROWS_AT_ONCE)])
    # Two views of one scene under different labels differ in something that matters.
    least = np.where(labels[pairs[:, 0]] == labels[pairs[:, 1]], Kind.SCENE, Kind.RULED)
    lower, higher = np.sort(fingerprints["kind"][pairs]).T
    is_altered = (lower == Kind.SCENE) & np.isin(higher, (Kind.RULED, Kind.OBJECT))
    kinds = np.maximum(np.where(is_altered, Kind.ALTERED_SCENE, higher), least)
    kept = np.flatnonzero(alike > np.where(kinds == Kind.SCENE, *_LEAST_SIMILARITY))
    kept = kept[np.argsort(-alike[kept], kind="stable")]
    chance = np.concatenate([chance_similarity(some) for some in _in_chunks(patterns, _ROWS_AT_ONCE)])
    is_doubtful = alike[kept] < chance[pairs[kept]].mean(1)
    kept = kept[~is_doubtful | (is_doubtful.cumsum() <= _MOST_DOUBTFUL)]
    return pairs[kept], kinds[kept]


def _neighbours(patterns: np.ndarray) -> np.ndarray:
    """Candidate pairs: in each sorting, every row with that one of the next few whose signs differ least."""
    count = len(patterns)
    planes = np.random.default_rng(0).standard_normal((LENGTH, _SORTINGS * _PLANES), np.float32)
    sides = [np.packbits(some.astype(np.float32) @ planes > 0, 1) for some in _in_chunks(patterns, _ROWS_AT_ONCE)]
    signs = np.concatenate([np.packbits(some > 0, 1) for some in _in_chunks(patterns, _ROWS_AT_ONCE)]).view(np.uint64)
    has_detail, found = (signs[:, 0] | signs[:, 1]) > 0, np.empty(0, np.int64)
    for codes in np.concatenate(sides).view(np.uint16).T:
        order = np.argsort(codes, kind="stable")
        order = order[has_detail[order]]
        low, high = np.ascontiguousarray(signs.take(order, 0).T)
        nearest = np.full(len(order), np.iinfo(np.uint16).max, np.uint16)  # the distance, and below it the step
        for step in range(1, _NEIGHBOURS + 1):
            distance = np.bitwise_count(low[step:] ^ low[:-step]) + np.bitwise_count(high[step:] ^ high[:-step])
            np.minimum(nearest[:-step], distance * np.uint16(256) + np.uint16(step), out=nearest[:-step])
        near = np.flatnonzero(nearest >> 8 <= _MOST_DIFFERING_SIGNS)
        one, other = order[near], order[near + (nearest[near] & 255)]
        found = np.concatenate([found, np.minimum(one, other) * count + np.maximum(one, other)])
    found.sort()
    return np.stack(np.divmod(found[np.diff(found, prepend=-1) > 0], count), 1)


def _in_chunks(values: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(values, len(values) // most + 1)
