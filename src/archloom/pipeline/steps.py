"""The steps of a run that is not finished yet."""

from archloom.pipeline.delivery import deliver
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.setup import Setup
from archloom.runs.ledger import Ledger
from archloom.runs.result import Candidate, Result
from archloom.training.checkpoints import Checkpoint


def run_steps(setup: Setup, ledger: Ledger) -> Result:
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
    checkpoint = Checkpoint(ledger.folder.checkpoint("search"), ledger.record)
    proposals = setup.method.propose(checkpoint)
    candidates = tuple(
        Candidate(
            id=number,
            method=setup.method.name,
            description=proposal.architecture.describe(),
            architecture=proposal.architecture.model_dump(mode="json"),
            score=proposal.score,
            fallback=proposal.fallback,
            **proposal.estimate.limited(),
        )
        for number, proposal in enumerate(proposals.ranked)
    )
    ledger.record(search=proposals.record, candidates=candidates)
    checkpoint.path.unlink(missing_ok=True)
