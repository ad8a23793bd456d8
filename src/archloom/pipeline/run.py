"""One run from start to finish, or from wherever the same command stopped."""

import errno
import os
from collections.abc import Callable, Container
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.interrupts import stopping_on_sigterm
from archloom.pipeline.plan import Plan
from archloom.pipeline.request import GDAS_OVERRIDE, differences
from archloom.progress import breaking_silence, say
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Decided, Journal
from archloom.runs.ledger import Ledger
from archloom.storage import digest, is_file

Outcome_co = TypeVar("Outcome_co", covariant=True)


class Subject(Protocol[Outcome_co]):
    """What a run learns from, once it has been read: images or text. This file knows no more of either."""

    digest: str
    sample: int | None  # see `DataSummary.sample`

    def describe(self) -> list[str]: ...

    def former_digests(self) -> Container[str]:
        """Those that 0.4.0 may have given the same data, if it split that differently."""

    def result(self, folder: RunFolder) -> Outcome_co:
        """Of a finished run."""

    def restore_model(self, folder: RunFolder) -> None:
        """Write a finished run's model.onnx again if it is missing or damaged."""

    def set_up(
        self, folder: RunFolder, decided: Decided, is_new: bool
    ) -> AbstractContextManager[Callable[[Ledger], Outcome_co]]:
        """Refuses what it can before the folder is touched, and yields the steps."""


Reader = Callable[[Data, Plan, Journal | None], Subject[Outcome_co]]


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


@stopping_on_sigterm()
@breaking_silence()
def run(read: Reader[Outcome_co], data: Data, folder: RunFolder, plan: Plan) -> Outcome_co:
    if not is_under_torchrun():
        return _minding_the_disk(read, data, folder, plan)
    from archloom.backends.choosing import choose_device
    from archloom.workers import distributed

    lead = partial(_minding_the_disk, read, data, folder, plan)
    return distributed.run(choose_device(plan.request.device), lead, prepare=lambda read_again: read_again(data))


def _minding_the_disk(read: Reader[Outcome_co], data: Data, folder: RunFolder, plan: Plan) -> Outcome_co:
    try:
        return _run(read, data, folder, plan)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ArchloomError(
            f"The disk of {folder.path} or of the cache is full. Make room, and the same command goes on."
        ) from error


def _run(read: Reader[Outcome_co], data: Data, folder: RunFolder, plan: Plan) -> Outcome_co:
    identity = _identity(plan)
    earlier = _earlier_journal(folder, identity)
    subject = read(data, plan, earlier)
    if earlier is not None:
        if earlier.data_digest != subject.digest and earlier.data_digest not in subject.former_digests():
            raise ArchloomError(f"{folder.path} holds a run on other data than this. Give a new --out.")
        if folder.result.exists():
            subject.restore_model(folder)
            say(f"{folder.path} is already finished.")
            return subject.result(folder)
        if earlier.data_digest == subject.digest:
            say(f"Resuming {folder.path} after {earlier.seconds:.0f} s.")
        plan.clock.resume(earlier.seconds, earlier.uncounted_seconds)
    say("\n".join(subject.describe()))

    # Only now, so that a finished run and a mistake in the data are reported without the wait for torch.
    from archloom.pipeline.conditions import working

    journal = earlier or Journal(request=identity, data_digest=subject.digest, data_sample=subject.sample)
    decided = Decided(journal.decided)
    with working(plan.clock), subject.set_up(folder, decided, earlier is None) as steps, folder.writing():
        if _earlier_journal(folder, identity) != earlier:
            raise ArchloomError(f"Another archloom has just worked in {folder.path}. Run the command again.")
        plan.make_up_for_first_use()
        return steps(Ledger(folder, journal, plan.clock, decided))


def _identity(plan: Plan) -> dict[str, Any]:
    identity, source = plan.request.identity(), plan.request.architecture
    if source is not None and is_file(Path(source)):
        identity["architecture"] = f"file with digest {digest(Path(source).read_bytes())}"
    if files := plan.request.relational.graphs:
        identity["relational"]["graphs"] = [digest(Path(name).read_bytes()) for name in files]
    return identity


def _earlier_journal(folder: RunFolder, identity: dict[str, Any]) -> Journal | None:
    folder.refuse_other_contents()
    if not folder.journal.exists():
        if folder.result.exists():
            raise ArchloomError(f"{folder.path} holds a finished run. Give a new folder for --out.")
        return None
    journal = Journal.read(folder.journal)
    if names := differences(identity, {GDAS_OVERRIDE: identity.get(GDAS_OVERRIDE), **journal.request}):
        raise ArchloomError(
            f"{folder.path} holds a run with another {names}. "
            "Repeat its command to resume it, or give a new folder for --out."
        )
    return journal
