"""The notes of a result: what happened in a run that bears on the delivered network."""

from collections.abc import Sequence

from archloom.inference.headline import counted
from archloom.pipeline.divergence import ATTEMPTS, divergences
from archloom.runs.data import DataSummary
from archloom.runs.ledger import Ledger
from archloom.runs.result import FINAL, Candidate

_NOTABLE_REDUCTION = 3


def training_notes(ledger: Ledger) -> list[str]:
    """About the final training. They come from the journal, so a resumed run has the same."""
    training, failures = ledger.journal.trainings.get(FINAL), len(divergences(ledger))
    if training is None:
        return []
    if failures == ATTEMPTS:
        return [
            "The network is delivered without its final training, which diverged at every attempt. "
            "Try a lower learning_rate in the [training] settings."
        ]
    notes = []
    if failures:
        notes.append(f"The final training diverged {counted(failures, 'time')} and went on at a lower learning rate.")
    if not training.epochs:
        notes.append("The network is delivered without its final training, as no time was left. Give more --time.")
    elif training.epochs < 1:
        notes.append("The final training had time for less than one epoch. More --time may give a better model.")
    if training.epochs and training.reduced_batch_size:
        notes.append(
            f"For lack of memory it trained on batches of {training.reduced_batch_size}, which may cost accuracy."
        )
    return notes


def race_notes(finalists: Sequence[Candidate], leader: Candidate, delivered: Candidate) -> list[str]:
    """Why the delivered network is not simply the finalist with the lowest validation loss."""
    notes = []
    if failed := [each for each in finalists if each.failure]:
        notes.append(f"{len(failed)} of the {len(finalists)} finalists could not be trained. {failed[0].failure}")
    rivals = [each for each in finalists if len(each.race) == len(leader.race) and not each.failure]
    lowest = min(rivals, key=lambda each: each.validation_loss or 0)
    if delivered.id != leader.id:
        notes.append(
            f"The leading network, candidate {leader.id}, was over a limit once exported. "
            f"This is a runner-up, without {'a final' if delivered.race else 'any'} training."
        )
    elif lowest.id != leader.id:
        notes.append(
            f"The validation images could not tell this network from candidate {lowest.id}, so the cheaper one won."
        )
    return notes


def detail_notes(data: DataSummary, size: int) -> list[str]:
    if (reduction := (data.longest_side or 0) / size) < _NOTABLE_REDUCTION:
        return []
    return [
        f"The images are about {data.longest_side:,} px long and the network sees them at {size} px, so a detail under "
        f"about {2 * reduction:.0f} px is lost. If the classes differ in such details, crop or tile the images."
    ]
