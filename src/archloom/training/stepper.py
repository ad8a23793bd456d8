"""Running a training's steps: by calling Python each time, or on a GPU by replaying a recording."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from archloom.backends.backend import Backend
from archloom.backends.cuda.recorder import Recorder
from archloom.backends.cuda.tape import Path, Tape, arms_taken
from archloom.nn.choice import Choice
from archloom.progress import say
from archloom.training.optimiser import Optimiser, in_turn

# A user's own layer might count its calls or toss a coin in Python, which a replay would silently leave out.
_REPLAYABLE_PACKAGES = {"torch", "torchvision", "timm", "archloom"}


class Stepper:
    def __init__(self, optimiser: Optimiser, backend: Backend) -> None:
        self.optimiser, self._backend = optimiser, backend

    def run(self, key: Hashable, function: Callable[..., Any], *inputs: Any) -> Any:
        """`function(*inputs)`, which gives a tensor or None.

        For one key, the function must always do the same, but for its inputs, the variables and the active options.
        """
        return function(*inputs)

    def variable(self, name: str, value: float) -> float | Tensor:
        """A number that may change from step to step."""
        return value

    def set_learning_rate(self, share_of_peak: float) -> None:
        self.optimiser.set_learning_rate(share_of_peak)

    def side_by_side[Result](self, functions: Sequence[Callable[[], Result]]) -> list[Result]:
        """The results of functions that do not depend on each other."""
        return in_turn(functions)

    def update(self) -> None:
        """Changes the weights that have a gradient, and clears it."""
        self.optimiser.clip()
        self._descend()

    def _descend(self) -> None:
        with self._backend.autocast():  # only Muon's matrix products follow it
            self.optimiser.step(side_by_side=self.side_by_side)
        self.optimiser.zero_grad()


def make_stepper(network: nn.Module, optimiser: Optimiser, backend: Backend, may_replay: bool = True) -> Stepper:
    is_known = all(type(layer).__module__.partition(".")[0] in _REPLAYABLE_PACKAGES for layer in network.modules())
    recorder = backend.recorder() if may_replay and is_known else None
    return ReplayingStepper(network, optimiser, backend, recorder) if recorder else Stepper(optimiser, backend)


class ReplayingStepper(Stepper):
    """Records each function when it is first run. Where that fails, it goes on as a plain stepper."""

    def __init__(self, network: nn.Module, optimiser: Optimiser, backend: Backend, recorder: Recorder) -> None:
        super().__init__(optimiser, backend)
        self._network = network
        self._recorder: Recorder | None = recorder  # None once a recording has failed
        self._trained = [each for group in optimiser.param_groups for each in group["params"]]
        self._recordings: dict[Hashable, tuple[Tape, list[Tensor], Tensor | None]] = {}
        self._tape: Tape | None = None  # while it records
        self._variables = dict[str, Tensor]()
        self._peaks = torch.tensor([group["peak_lr"] for group in optimiser.param_groups], device=backend.device)
        self._rates = self._peaks.clone()
        for group, rate in zip(optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate
        # A supernet's gradients stay allocated, and the arms that lead to a weight tell whether it has one.
        self._is_supernet = any(isinstance(layer, Choice) for layer in network.modules())
        self._paths = defaultdict[Tensor, set[Path]](set)
        for parameter in self._trained if self._is_supernet else ():
            parameter.grad = torch.zeros_like(parameter)
        self._arms_taken, self._taken_since_update = arms_taken(network), list[Path]()
        self._differentiating = set[Hashable]()  # the keys whose functions give weights a gradient

    def run(self, key: Hashable, function: Callable[..., Any], *inputs: Any) -> Any:
        key = (key, *(each.shape for each in inputs))
        if self._recorder and not self._tape and key not in self._recordings:
            self._record(self._recorder, key, function, [each.clone() for each in inputs])
        if self._tape or not self._recorder:
            return function(*inputs)
        tape, fixed_inputs, output = self._recordings[key]
        for fixed, given in zip(fixed_inputs, inputs, strict=True):
            fixed.copy_(given)
        if key in self._differentiating:
            self._taken_since_update.append(self._arms_taken())
        tape.replay()
        return None if output is None else output.clone()

    def variable(self, name: str, value: float) -> float | Tensor:
        if name not in self._variables:
            self._variables[name] = self._peaks.new_empty(())
        return self._variables[name].fill_(value)

    def set_learning_rate(self, share_of_peak: float) -> None:
        torch.mul(self._peaks, share_of_peak, out=self._rates)

    def side_by_side[Result](self, functions: Sequence[Callable[[], Result]]) -> list[Result]:
        return self._recorder.side_by_side(functions) if self._recorder and self._tape else in_turn(functions)

    def update(self) -> None:
        if not (self._recorder and self._is_supernet):
            super().update()
        elif self._tape:
            self._record_update(self._tape)
        else:
            self.run("update", self.update)

    def _record_update(self, tape: Tape) -> None:
        """With an arm for each set of weights that get their gradients together."""
        gradients, together = {each: each.grad for each in self._trained}, defaultdict[frozenset[Path], list[Any]](list)
        for parameter, paths in self._paths.items():
            together[frozenset(paths)].append(parameter)

        def descend(paths: frozenset[Path]) -> None:
            for parameter in together[paths]:
                parameter.grad = gradients[parameter]
            self._descend()
            torch._foreach_zero_([gradients[each] for each in together[paths]])

        self.optimiser.clip()
        self.optimiser.zero_grad()
        try:
            tape.branch(partial(_reached, list(together), self._taken_since_update), together, descend)
        finally:
            for parameter, gradient in gradients.items():
                parameter.grad = gradient

    def _record(self, recorder: Recorder, key: Hashable, function: Callable[..., Any], inputs: list[Tensor]) -> None:
        try:
            # The rehearsal compiles kernels and creates the optimiser's state, which a capture must not.
            with self._undone(), self._recording(recorder, key, Tape(None)):
                function(*inputs)
            with self._recording(recorder, key, tape := Tape(recorder)):
                self._recordings[key] = (tape, inputs, function(*inputs))
        except RuntimeError as error:  # as for lack of memory, since all options are held at once
            say(f"This network's steps cannot be recorded, so they are slower: {str(error).splitlines()[0]:.100}")
            self._recorder = None
            self._recordings.clear()
            for parameter in self._trained:
                if not (self._is_supernet and parameter.grad is not None and parameter.grad.any()):
                    parameter.grad = None

    @contextmanager
    def _recording(self, recorder: Recorder, key: Hashable, tape: Tape) -> Iterator[None]:
        def note_path(parameter: Tensor) -> None:
            self._paths[parameter].add(tape.path)
            self._differentiating.add(key)

        with ExitStack() as stack:
            for parameter in self._trained if self._is_supernet else ():
                stack.enter_context(parameter.register_post_accumulate_grad_hook(note_path))
            # A cast weight that one arm has cached may not be there for another.
            stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)
            for group in self.optimiser.param_groups:  # PyTorch refuses a capture without it, and warns with it
                group["capturable"] = not tape.is_rehearsal
                stack.callback(group.update, capturable=False)
            stack.callback(setattr, self, "_tape", None)
            self._tape = tape
            with recorder.recording(tape, self._network):
                yield

    @contextmanager
    def _undone(self) -> Iterator[None]:
        """Afterwards, the weights, statistics, gradients and moments are what they were."""

        def moments() -> list[Tensor]:
            return [each for state in self.optimiser.state.values() for each in state.values()]

        gradients = [each.grad for each in self._trained if each.grad is not None]
        tensors = [*self._trained, *self._network.buffers(), *gradients, *moments()]
        before = [each.detach().clone() for each in tensors]
        try:
            with self._backend.forked_rng():
                yield
        finally:
            with torch.no_grad():
                for moment in moments():  # the new ones start there
                    moment.zero_()
                for tensor, earlier in zip(tensors, before, strict=True):
                    tensor.copy_(earlier)


def _reached(groups: list[frozenset[Path]], taken: list[Path]) -> list[frozenset[Path]]:
    """The groups with a path that one of the passes has taken. It empties `taken`."""
    passes, taken[:] = list(taken), []
    return [paths for paths in groups if any(path <= arms for path in paths for arms in passes)]
