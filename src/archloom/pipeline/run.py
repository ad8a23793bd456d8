"""One run from start to finish, or from wherever the same command stopped."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from archloom.errors import ArchloomError
from archloom.pipeline.delivery import deliver
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.plan import Plan
from archloom.pipeline.setup import Setup, describe_data, read_data, set_up
from archloom.progress import say
from archloom.runs.folder import RunFolder
from archloom.runs.journal import Journal
from archloom.runs.ledger import Ledger
from archloom.runs.result import Candidate, Result
from archloom.storage import digest
from archloom.training.device import keeping_freed_memory


def run(data: Path, folder: RunFolder, plan: Plan) -> Result:
    identity = _identity(plan)
    earlier = _earlier_journal(folder, identity)
    resuming = earlier is not None
    dataset = read_data(data, plan, resuming)
    if earlier is not None:
        if earlier.data_digest != dataset.digest:
            raise ArchloomError(f"{folder.path} holds a run on other images than {data} has now. Give a new --out.")
        if folder.result.exists():
            say(f"{folder.path} is already finished.")
            return Result.read(folder.result)
        say(f"Resuming {folder.path} after {earlier.seconds:.0f} s.")
        plan.clock.add(earlier.seconds)
    say("\n".join(describe_data(dataset.summary)))

    # The caller's random numbers and gradient mode are theirs: neither is used, and both are left as they were.
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), keeping_freed_memory():
        setup = set_up(dataset, plan, resuming)
        with folder.writing():
            if _earlier_journal(folder, identity) != earlier:
                raise ArchloomError(f"Another archloom has just worked in {folder.path}. Run the command again.")
            ledger = Ledger(folder, earlier or Journal(request=identity, data_digest=dataset.digest), plan.clock)
            try:
                return _run_steps(setup, ledger)
            except KeyboardInterrupt:
                ledger.record()
                say(f"Stopped. The same command resumes {folder.path}.")
                raise


def _run_steps(setup: Setup, ledger: Ledger) -> Result:
    finalists = Finalists(setup, ledger)
    with ledger.stage("search"):
        if ledger.journal.search is None:
            _propose(setup, ledger)
    with ledger.stage("finalists"):
        finalists.admit()
        finalists.race()
    if not setup.plan.request.search_only:
        with ledger.stage("training"):
            finalists.train_winner()
    with ledger.stage("export"):
        return deliver(setup, finalists, ledger)


def _propose(setup: Setup, ledger: Ledger) -> None:
    proposals = setup.method.propose()
    candidates = tuple(
        Candidate(
            id=number,
            method=setup.method.name,
            description=proposal.architecture.describe(),
            architecture=proposal.architecture.model_dump(mode="json"),
            score=proposal.score,
            **asdict(proposal.estimate),
        )
        for number, proposal in enumerate(proposals.ranked)
    )
    ledger.record(search=proposals.record, candidates=candidates)


def _identity(plan: Plan) -> dict[str, Any]:
    identity, source = plan.request.identity(), plan.request.architecture
    if source is not None and Path(source).is_file():
        identity["architecture"] = f"file with digest {digest(Path(source).read_bytes())}"
    return identity


def _earlier_journal(folder: RunFolder, identity: dict[str, Any]) -> Journal | None:
    folder.refuse_other_contents()
    if not folder.journal.exists():
        if folder.result.exists():
            raise ArchloomError(f"{folder.path} holds a finished run. Give a new folder for --out.")
        return None
    journal = Journal.read(folder.journal)
    if differing := sorted(
        name for name in {*identity, *journal.request} if identity.get(name) != journal.request.get(name)
    ):
        raise ArchloomError(
            f"{folder.path} holds a run with another {' and '.join(differing)}. "
            "Repeat its command to resume it, or give a new folder for --out."
        )
    return journal
