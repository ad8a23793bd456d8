"""Taking a run from its data to its outcome, from the start or from wherever the same command stopped."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from archloom.errors import ArchloomError
from archloom.interrupts import stopping_on_sigterm
from archloom.progress import breaking_silence, say
from archloom.run.journal import StageRecord
from archloom.run.run import Run
from archloom.run.stage import Deadline, Stage
from archloom.run.trial import Trial


class Workload[Outcome](ABC):
    """Data that has been read for a run, and the stages to run on it: a task, or a study such as the sweep."""

    run: Run
    digest: str  # of the data and its split
    sample: int | None = None  # see `DataSummary.sample`

    @abstractmethod
    def describe(self) -> list[str]:
        """What was read, in lines for the user."""

    @abstractmethod
    def stages(self) -> AbstractContextManager[Sequence[Stage]]:
        """Yields the stages in order. It refuses a request that cannot be met, while the folder is still untouched."""

    @abstractmethod
    def is_finished(self) -> bool: ...

    @abstractmethod
    def outcome(self) -> Outcome:
        """What the finished run returns."""

    def restore(self) -> None:  # noqa: B027
        """Writes those files of a finished run again that are lost and can be made anew."""

    def former_digests(self) -> Container[str]:
        """The digests that 0.4.0 may have given the same data, if it split that differently."""
        return ()

    def salvage(self) -> str:
        """Saves what it can of an unfinished run with such a split, and returns what the user should do next."""
        return "Give a new --out."


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@contextmanager
def as_a_command() -> Iterator[None]:
    """Within the block SIGTERM acts as Ctrl-C, and a log shows signs of life."""
    with stopping_on_sigterm(), breaking_silence():
        yield


def carry_out[Outcome](run: Run, read: Callable[[Run], Workload[Outcome]]) -> Outcome:
    try:
        return _carry_out(run, read(run))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ArchloomError(
            f"The disk of {run.folder.path} or of the cache is full. Make room, and the same command goes on."
        ) from error


def _carry_out[Outcome](run: Run, workload: Workload[Outcome]) -> Outcome:
    journal, path = run.journal, run.folder.path
    if run.is_new:
        journal.data_digest, journal.data_sample = workload.digest, workload.sample
    has_former_split = journal.data_digest != workload.digest
    if has_former_split and journal.data_digest not in workload.former_digests():
        raise ArchloomError(f"{path} holds a run on other data than this. Give a new --out.")
    if workload.is_finished():
        workload.restore()
        say(f"{path} is already finished.")
        return workload.outcome()

    # Only now, so that a finished run and a mistake in the data are reported without the wait for torch.
    from archloom.run.runtime import working

    if has_former_split:  # it may have trained on today's test images
        with working(run.clock), run.writing():
            cure = workload.salvage()
        raise ArchloomError(
            f"{path} was begun by archloom 0.4, which split the images differently, so it cannot go on. {cure}"
        )
    if not run.is_new:
        say(f"Resuming {path} after {journal.seconds:.0f} s.")
        run.clock.resume(journal.seconds, journal.uncounted_seconds)
    say("\n".join(workload.describe()))
    with working(run.clock), workload.stages() as stages, run.writing():
        run.count_first_use()
        run_stages(run, stages)
    return workload.outcome()


def run_stages(run: Run, stages: Sequence[Stage]) -> list[Trial]:
    """Hands the trials from stage to stage, passing over those that an earlier attempt has finished."""
    trials: list[Trial] = []
    for position, stage in enumerate(stages):
        try:
            trials = _run_stage(run, stage, trials)
        except KeyboardInterrupt:
            run.save()
            say(f"Stopped. The same command resumes {run.folder.path}.")
            for unfinished in stages[position:]:
                unfinished.on_interrupt(trials)
            raise
    return trials


def _run_stage(run: Run, stage: Stage, trials: list[Trial]) -> list[Trial]:
    record = run.journal.stages.get(stage.name)
    if record and record.output is not None and stage.is_intact():
        return [run.trials[number] for number in record.output]
    run.begin_phase(stage.phase)
    if record is None:
        seconds = stage.seconds(trials)
        record = run.journal.stages[stage.name] = StageRecord(started=run.clock.seconds, seconds=seconds)
    record.output = None  # a stage that is repeated may be stopped again
    trials = stage.run(trials, Deadline(record.seconds, record.started, run.clock))
    record.output = [trial.id for trial in trials]
    run.save()
    return trials
