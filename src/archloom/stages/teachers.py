"""Choosing a larger pretrained model for the winner to learn from."""

import copy
from typing import NamedTuple

from archloom.networks.donors import Donor, load_donor
from archloom.networks.hub import UnreachableWeightsError
from archloom.run.stage import Deadline, Stage, State
from archloom.run.trial import Trial
from archloom.searching.context import SearchContext
from archloom.storage import Value
from archloom.targets.counting import count_network
from archloom.training.evaluation import run_over

# With the training cost of a pixel. A small model at a large size teaches as well as a large one at a small size, for
# a quarter of the time.
DEFAULT_TEACHERS = {"mobilenetv3_large_100.ra_in1k": 8.8e3, "convnext_tiny.in12k_ft_in1k": 102e3}
_TIMED_IMAGES = 32


class Teacher(Value):
    name: str
    size: int
    is_tuned: bool

    def describe(self) -> str:
        return f"{self.name} at {self.size} px" + ", fine-tuned" * self.is_tuned


class TeacherState(State):
    key = "teacher"
    teacher: Teacher | None = None


class _Option(NamedTuple):
    name: str
    size: int
    cost: float  # the training cost


class ChooseTeacher(Stage):
    """Takes the teacher that the user has named, or else the best of the default ones that can be had."""

    name, phase = "choose-teacher", "finalists"

    def __init__(self, context: SearchContext) -> None:
        self._context, self._run, self._policy = context, context.run, context.policy.teacher
        self._state, self._named = context.run.track(TeacherState), context.run.request.training.teacher
        self._donors: dict[str, Donor] = {}

    def run(self, trials: list[Trial], deadline: Deadline) -> list[Trial]:
        self._state.teacher = self._choose(trials[0].cost.training_cost)
        return trials

    def load(self, name: str) -> Donor:
        """The pretrained model, which is kept until `release`."""
        if name not in self._donors:
            self._donors[name] = load_donor(name, downloading=self._run.clock.paused)
        return self._donors[name]

    def release(self) -> None:
        self._donors.clear()

    def _choose(self, student_cost: int) -> Teacher | None:
        options = self._options()
        while options:
            needed = options[0].name  # the smallest is timed
            try:
                if teacher := self._best(options, student_cost):
                    self.load(needed := teacher.name)
                return teacher
            except UnreachableWeightsError as error:
                options = [each for each in options if each.name != needed]
                self._run.note(f"Going on without {f'the teacher {needed}' if options else 'a teacher'}. {error}")
        return None

    def _options(self) -> list[_Option]:
        """Each teacher at each size, the smallest first."""
        by_pixel, sizes = DEFAULT_TEACHERS, self._policy.sizes
        if self._named:
            donor = self.load(self._named)
            sizes = tuple(filter(donor.runs_at, sizes)) or (donor.native_size,)
            by_pixel = {self._named: count_network(donor.features(sizes[0]), sizes[0]).training_cost / sizes[0] ** 2}
        return [_Option(name, size, cost * size**2) for name, cost in by_pixel.items() for size in sizes]

    def _best(self, options: list[_Option], student_cost: int) -> Teacher | None:
        """The largest that there is time to fine-tune, or else to run, if it is clearly larger than the student."""
        policy, seconds = self._policy, self._run.plan.teacher_seconds()
        images, least = min(self._context.training_images, policy.most_images), policy.least_advantage * student_cost
        if seconds is None:
            to_run = policy.untimed_training_cost
            to_tune = to_run if (self._run.request.epochs or 0) >= policy.epochs_worth_tuning else 0
        else:
            affordable = seconds * self._cost_per_second(options[0])
            # In forward passes of one image: two epochs and the targets; then the probe and the norms.
            to_run, to_tune = affordable / images, affordable / (7 * images + 2500)

        def largest(low: float, high: float) -> _Option | None:
            return max((each for each in options if low <= each.cost <= high), key=lambda each: each.cost, default=None)

        tuned = largest(least, to_tune)
        best = tuned or largest(0, to_run) or options[0]
        if not (self._named or (to_run >= policy.least_cover * best.cost and best.cost >= least)):
            return None
        return Teacher(name=best.name, size=best.size, is_tuned=tuned is not None)

    def _cost_per_second(self, option: _Option) -> float:
        """Times the teacher, whose forward pass is far faster than the training of a small one suggests."""
        network = copy.deepcopy(self.load(option.name).features(option.size))  # the donor's own units stay on the CPU
        images, backend = self._context.images[:_TIMED_IMAGES], self._context.backend
        return option.cost * len(images) / backend.time(lambda: run_over(network, images, option.size, backend))
