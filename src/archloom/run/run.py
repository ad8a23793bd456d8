"""A run, and the only way to its journal."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from archloom.clock import Clock
from archloom.errors import ArchloomError
from archloom.progress import say
from archloom.records.folder import SAVING_INTERVAL_SECONDS, RunFolder
from archloom.run.journal import Journal
from archloom.run.migration import NOT_RECORDED, read_journal
from archloom.run.plan import Plan
from archloom.run.request import Request
from archloom.run.stage import State
from archloom.run.trial import Proposal, Trial

if TYPE_CHECKING:
    from archloom.networks.custom import UserSpace
    from archloom.training.checkpoints import Checkpoint


class Run:
    """A request, its folder, its clock and its journal. Nothing is written before `writing` is entered."""

    def __init__(
        self,
        request: Request,
        folder: RunFolder,
        clock: Clock | None = None,
        own_space: UserSpace | None = None,
        earlier: Journal | None = None,
    ) -> None:
        self.request, self.folder, self.clock, self.own_space = request, folder, clock or Clock(), own_space
        self.is_new = earlier is None
        self.journal = earlier or Journal(request=request.identity(), policy=request.policy)
        self.policy = self.journal.policy
        self.plan = Plan(request, self.policy, self.clock)
        self._seconds_when_opened = earlier and earlier.seconds
        self._phase = "start"

    @classmethod
    def open(cls, request: Request, folder: RunFolder, clock: Clock, own_space: UserSpace | None = None) -> Self:
        """The folder's run if it has this request, or a new one if the folder is empty. Anything else is refused."""
        if (earlier := read_journal(folder)) is None:
            folder.refuse_any_contents()
            return cls(request, folder, clock, own_space)
        asked = request.identity()
        stored = {name: asked.get(name) for name in NOT_RECORDED} | earlier.request
        if names := " and ".join(sorted(name for name in asked | stored if asked.get(name) != stored.get(name))):
            raise ArchloomError(
                f"{folder.path} holds a run with another {names}. "
                "Repeat its command to resume it, or give a new folder for --out."
            )
        return cls(request, folder, clock, own_space, earlier)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the folder against other processes."""
        with self.folder.writing():
            stored = read_journal(self.folder)
            if (stored and stored.seconds) != self._seconds_when_opened:
                raise ArchloomError(f"Another archloom has just worked in {self.folder.path}. Run the command again.")
            yield

    @property
    def trials(self) -> list[Trial]:
        return self.journal.trials

    def add_trial(self, method: str, proposal: Proposal, parent: Trial | None = None) -> Trial:
        trial = Trial(
            id=len(self.trials),
            parent=parent.id if parent else None,
            method=method,
            description=proposal.architecture.describe(),
            architecture=proposal.architecture.model_dump(mode="json"),
            cost=proposal.estimate,
            score=proposal.score,
            fallback=proposal.fallback,
            stock=proposal.stock,
        )
        self.trials.append(trial)
        return trial

    def track[Tracked: State](self, kind: type[Tracked]) -> Tracked:
        """Puts the state of this kind in the journal's care, and returns it as it was last saved.

        Its owner changes it in place, and each `save` writes it.
        """
        state = self.journal.states[kind.key] = kind.model_validate(self.journal.states.get(kind.key, {}))
        return state

    def note(self, message: str) -> None:
        """Tells the user something that bears on the result, and keeps it for the result's notes."""
        say(message)
        if message not in self.journal.notes:
            self.journal.notes.append(message)

    def save(self) -> None:
        """Writes the journal. The time since it was last written goes to the current phase."""
        journal, now = self.journal, self.clock.seconds
        spent = journal.phase_seconds.get(self._phase, 0) + now - journal.seconds
        journal.phase_seconds[self._phase], journal.seconds = round(spent, 3), now
        journal.uncounted_seconds = self.clock.uncounted
        journal.write(self.folder.journal)

    @property
    def is_save_due(self) -> bool:
        """For long work that is no training, and so has no checkpoint to save the journal with."""
        return self.clock.seconds - self.journal.seconds > SAVING_INTERVAL_SECONDS

    def begin_phase(self, name: str) -> None:
        self.save()
        self._phase = name

    def count_first_use(self) -> None:
        """Puts the one-time work so far on the clock if the run can spare that, as a part of its start."""
        phase = self._phase
        self.begin_phase("start")
        self.plan.count_first_use()
        self.begin_phase(phase)

    def checkpoint(self, name: str) -> Checkpoint:
        """The checkpoint of the training with this name. Saving it saves the journal too."""
        from archloom.training.checkpoints import Checkpoint

        return Checkpoint(self.folder.checkpoint(name), self.save)

    def times(self) -> dict[str, Any]:
        """The fields of a result that say where the time went up to the last `save`, on the clock or off it."""
        uncounted = {cause: round(each, 3) for cause, each in self.journal.uncounted_seconds.items()}
        return {
            "stage_seconds": self.journal.phase_seconds | uncounted,
            "seconds": round(self.journal.seconds + sum(uncounted.values()), 2),
        }
