"""One run from start to finish, or from wherever the same command stopped."""

import errno
from pathlib import Path
from typing import Any

from archloom.data.sources import Data
from archloom.errors import ArchloomError
from archloom.pipeline.plan import Plan
from archloom.pipeline.reading import describe_data, read_data
from archloom.pipeline.request import differences
from archloom.progress import say
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Journal
from archloom.runs.ledger import Ledger
from archloom.runs.result import Result
from archloom.storage import digest, is_file


def run(data: Data, folder: RunFolder, plan: Plan) -> Result:
    try:
        return _run(data, folder, plan)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ArchloomError(
            f"The disk of {folder.path} or of the cache is full. Make room, and the same command goes on."
        ) from error


def _run(data: Data, folder: RunFolder, plan: Plan) -> Result:
    identity = _identity(plan)
    earlier = _earlier_journal(folder, identity)
    dataset = read_data(data, plan, resuming=earlier is not None)
    if earlier is not None:
        if earlier.data_digest != dataset.digest:
            raise ArchloomError(f"{folder.path} holds a run on other images than these. Give a new --out.")
        if folder.result.exists():
            say(f"{folder.path} is already finished.")
            return Result.read(folder.result)
        say(f"Resuming {folder.path} after {earlier.seconds:.0f} s.")
        plan.clock.add(earlier.seconds)
    say("\n".join(describe_data(dataset.summary)))

    # Only now, so that a finished run and a mistake in the data are reported without the wait for torch.
    from archloom.pipeline.conditions import working
    from archloom.pipeline.setup import set_up
    from archloom.pipeline.steps import run_steps

    with working(plan.clock):
        setup = set_up(dataset, plan, folder, earlier)
        with folder.writing():
            if _earlier_journal(folder, identity) != earlier:
                raise ArchloomError(f"Another archloom has just worked in {folder.path}. Run the command again.")
            journal = earlier or Journal(request=identity, data_digest=dataset.digest)
            for note in setup.notes:
                say(note)
            return run_steps(setup, Ledger(folder, journal, plan.clock, setup.task.decided))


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
    if names := differences(identity, journal.request):
        raise ArchloomError(
            f"{folder.path} holds a run with another {names}. "
            "Repeat its command to resume it, or give a new folder for --out."
        )
    return journal
