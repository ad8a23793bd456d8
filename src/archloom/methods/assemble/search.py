"""The search: a survey of whole and truncated donors, then rounds of drawing, routing, scoring and learning."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest

import numpy as np

from archloom.clock import Clock
from archloom.methods.assemble.router import Router
from archloom.methods.assemble.space import Space
from archloom.run.policy import AssemblePolicy
from archloom.searching.routes import Route
from archloom.workers.executor import Map

_DRAWS, _CHOSEN = 150, 2  # in each round
_LEADERS = 8
_STOCK_MODELS = 3  # are scored first
_MOST_ENDINGS = 6  # scored in one pass


class Search:
    def __init__(
        self,
        space: Space,
        score_all: Map[list[Route], list[float]],
        seed: int,
        seconds: float | None,
        passes: int,
        on_progress: Callable[[float, str], None] = lambda fraction, detail: None,
        known: dict[str, float] | None = None,
        clock: Clock | None = None,
        policy: AssemblePolicy | None = None,
    ) -> None:
        """`known` collects the scores. The search is seeded, so one that is given them again retraces its steps."""
        self._known, self._policy = {} if known is None else known, policy or AssemblePolicy()
        self.space, self._score_all, self.rng = space, score_all, np.random.default_rng(seed)
        self.router = Router(space)
        self.scores: dict[Route, float] = {}
        self.passes = 0
        self._clock = clock or Clock()
        self._started = self._clock.seconds
        self._seconds = seconds
        self._most_passes = passes
        self._on_progress = on_progress

    @property
    def spent(self) -> float:
        """The share of its time or of its passes that the search has used."""
        if self._seconds is None:
            return self.passes / self._most_passes
        return (self._clock.seconds - self._started) / self._seconds

    def run(self, workers: int = 1) -> None:
        """Fills `scores`. A search that is sized by passes takes the same way with any number of workers."""
        stitching, chosen = self.space.max_blocks > 1, _CHOSEN
        if self._seconds is not None:  # a timed one takes another way, so it starts from all that is known
            earlier = {Route.from_key(key): score for key, score in self._known.items()}
            self.scores |= {route: score for route, score in earlier.items() if self.space.holds(route)}
            chosen *= workers
        self.survey(stitching)
        while stitching and self.spent < 1:
            self.router.learn(self.scores)
            if not (drawn := self._draw_unscored()):
                return
            self.score(self.router.choose(drawn, chosen, self.rng))

    def survey(self, stitching: bool = True) -> None:
        """Scores whole and truncated donors. Size and depth matter more than stitches, so they come first."""
        routes = list(dict.fromkeys([*largest_whole(self.space)[:_STOCK_MODELS], *survey_order(self.space)]))
        needed = _STOCK_MODELS + 2 * len(self.space.donors)  # two sizes of each
        self.score(routes[:needed], self._policy.longest_survey_share if stitching else 1)
        self.score(routes[needed:], self._policy.survey_share if stitching else 1)

    def score(self, routes: Iterable[Route], share: float = 1) -> None:
        """Scores routes until that share is spent, each with its nearest other endings, which cost little more."""
        under_way, taken = deque[list[Route]](), set(self.scores)

        def passes() -> Iterator[list[Route]]:
            for route in routes:
                if taken and self.spent >= share:
                    return
                endings = [ending for ending in self.space.endings(route) if ending not in taken]
                nearest = sorted(endings, key=lambda ending: abs(ending.last.stop - route.last.stop))[:_MOST_ENDINGS]
                endings = [ending for ending in endings if ending in nearest]
                taken.update(endings)
                self.passes += bool(endings)
                if all(each.key in self._known for each in endings):
                    self.scores |= {each: self._known[each.key] for each in endings}
                else:
                    under_way.append(endings)
                    yield endings

        for scores in self._score_all(passes()):
            for route, score in zip(under_way.popleft(), scores, strict=True):
                self.scores[route] = self._known[route.key] = score
            self._on_progress(self.spent, f"{len(self.scores)} scored, best {max(self.scores.values()):.3f}")

    def ranked(self) -> list[Route]:
        return sorted(self.scores, key=self.scores.__getitem__, reverse=True)

    def _draw_unscored(self) -> list[Route]:
        cuts, leaders = self.router.partition(), self.ranked()[:_LEADERS]
        drawn = [self.space.draw(self.rng, cuts, self._front_from(leaders)) for _ in range(_DRAWS)]
        return [route for route in dict.fromkeys(drawn) if route is not None and route not in self.scores]

    def _front_from(self, leaders: list[Route]) -> Route | None:
        """For half of the draws, the first blocks of a leading assembly to go on from, sometimes at the next size."""
        if self.rng.random() < 0.5:
            return None
        leader, sizes = leaders[self.rng.integers(len(leaders))], self.space.sizes
        size = sizes[np.clip(sizes.index(leader.size) + self.rng.choice([-1, 0, 0, 1]), 0, len(sizes) - 1)]
        front = Route(size, leader.blocks[: self.rng.integers(len(leader.blocks)) + 1])
        return front if self.space.joins(front) else None


def largest_whole(space: Space) -> list[Route]:
    """Each donor that fits whole, at its largest size. Those that reach the largest size come first."""
    by_size = sorted(filter(space.is_whole, survey_order(space)), key=lambda route: route.size)
    return sorted({route.last.donor: route for route in by_size}.values(), key=lambda route: -route.size)


def survey_order(space: Space) -> list[Route]:
    """The longest truncation that fits, for each donor and size, the most promising first.

    Donors take turns. Each begins with the largest size at which two thirds of it fit, and works outwards.
    """
    by_donor = defaultdict(list)
    for stem in space.stems:
        if endings := space.endings(stem):
            by_donor[stem.last.donor].append(endings[-1])
    for donor, routes in by_donor.items():
        deep = [route.size for route in routes if route.last.stop >= 2 / 3 * space.unit_count(donor)]
        centre = max(deep, default=min(route.size for route in routes))
        routes.sort(key=lambda route: abs(math.log(route.size / centre)))
    return [route for route in chain.from_iterable(zip_longest(*by_donor.values())) if route is not None]
