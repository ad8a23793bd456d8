"""The steps of a run that is not finished yet."""

import math

from archloom.methods.contract import Method
from archloom.pipeline.admission import Admission
from archloom.pipeline.delivery import deliver, deliver_early
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.race import race, train_winner
from archloom.pipeline.setup import Setup
from archloom.pipeline.teacher import Teaching
from archloom.progress import say
from archloom.runs.ledger import Ledger
from archloom.runs.result import FINAL, Candidate, Result
from archloom.training.checkpoints import Checkpoint
from archloom.training.memory import MemoryExhaustedError, reporting_exhausted_memory


def run_steps(setup: Setup, ledger: Ledger) -> Result:
    for note in setup.notes:
        say(note)
    finalists = Finalists(setup, ledger)
    try:
        _find_and_train(finalists, Teaching(setup, ledger))
        with ledger.stage("export"):
            return deliver(finalists)
    except KeyboardInterrupt:
        if ledger.journal.finalists and not setup.plan.request.search_only:
            deliver_early(finalists)
        raise


def _find_and_train(finalists: Finalists, teaching: Teaching) -> None:
    setup, ledger, trains = finalists.setup, finalists.ledger, not finalists.setup.plan.request.search_only
    with ledger.stage("search"):
        for method in setup.methods.values():
            if method.name not in ledger.journal.searches:
                _propose(method, ledger)
    with ledger.stage("finalists"):
        if not ledger.journal.finalists:
            finalists.admitted = Admission(finalists).choose()
            admitted = tuple(finalists.admitted)
            teacher = teaching.choose(finalists.admitted[admitted[0]].work) if trains else None
            ledger.record(finalists=admitted, rounds=math.ceil(math.log2(len(admitted))), teacher=teacher)
        race(finalists)
        setup.task.executor.close()  # a worker may hold memory on the GPU that the winner needs
    if trains and FINAL not in ledger.journal.trainings:
        hints = None
        if ledger.journal.teacher:
            with ledger.stage("teacher"):
                try:
                    with reporting_exhausted_memory():
                        hints = teaching.hints(finalists.augmentation(finalists.standings()[0]))
                except MemoryExhaustedError:
                    ledger.decided.note("There was not enough memory for the teacher, so none is used.")
                    ledger.record(teacher=None)
        setup.plan.make_up_for_first_use()
        with ledger.stage("training"):
            train_winner(finalists, hints)


def _propose(method: Method, ledger: Ledger) -> None:
    checkpoint, journal = Checkpoint(ledger.folder.checkpoint("search"), ledger.record), ledger.journal
    proposals = method.propose(checkpoint)
    candidates = (
        Candidate(
            id=number,
            method=method.name,
            description=proposal.architecture.describe(),
            architecture=proposal.architecture.model_dump(mode="json"),
            score=proposal.score,
            fallback=proposal.fallback,
            stock=proposal.stock,
            **proposal.estimate.limited(),
        )
        for number, proposal in enumerate(proposals.ranked, len(journal.candidates))
    )
    searches = {**journal.searches, method.name: proposals.record}
    ledger.record(searches=searches, candidates=(*journal.candidates, *candidates))
    checkpoint.path.unlink(missing_ok=True)
