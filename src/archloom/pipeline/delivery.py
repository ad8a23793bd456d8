"""The end of a run: calibration, export, the deciding measurement, the one look at the test images, and the files."""

import base64
import copy
import io
from dataclasses import replace
from typing import Any, NamedTuple

from torch import nn

from archloom.cost.budget import Cost, no_longer_fits
from archloom.cost.deciding import Twin, deciding_latency
from archloom.cost.measure import count_network
from archloom.data.batches import make_batch
from archloom.data.dataset import Dataset
from archloom.errors import ArchloomError
from archloom.exports.onnx import export_classifier, to_onnx, with_metadata
from archloom.inference.files import ImageFile
from archloom.inference.images import PixelRule
from archloom.inference.metrics import Figures, compare_labels
from archloom.inference.predictor import Prediction, Predictor
from archloom.networks.families import as_architecture
from archloom.networks.weights import write_tensors
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.notes import detail_notes, race_notes, training_notes
from archloom.progress import say
from archloom.reports.page import write_report
from archloom.runs.data import Split
from archloom.runs.result import FINAL, Candidate, HeldOut, Mistake, Mistakes, Result, Thumbnail
from archloom.storage import write_bytes
from archloom.training.evaluation import calibrate_norms, sharpen

_COMPARED_IMAGES = 16
_MISTAKES, _THUMBNAIL = 18, 160


class _Exported(NamedTuple):
    candidate: Candidate
    network: nn.Module
    model: bytes
    held_out: HeldOut | None
    cost: Cost
    notes: list[str]


def deliver(finalists: Finalists) -> Result:
    setup, ledger = finalists.setup, finalists.ledger
    winner, network, model, held_out, cost, notes = _first_that_fits(finalists)
    outcome = dict[str, Any](validation_accuracy=None, test_accuracy=None, test=None, training=None)
    if held_out is not None:
        test, mistakes = score_test_images(setup.dataset, model)
        _write_model(finalists, network, model)
        mistakes.write(ledger.folder.mistakes)
        outcome = {
            "validation_accuracy": held_out.accuracy,
            "test_accuracy": test.accuracy,
            "test": test,
            "training": ledger.journal.trainings.get(finalists.last_stage(winner.id) or ""),
        }
    architecture = as_architecture(winner.architecture)
    architecture.write(ledger.folder.architecture)
    setup.dataset.split.write(ledger.folder.split)
    journal = ledger.journal
    result = Result(
        method=winner.method,
        description=winner.description,
        architecture=winner.architecture,
        classes=setup.dataset.summary.classes,
        size=architecture.size,
        **cost.limited(),
        **ledger.account(),
        data=setup.dataset.summary,
        donors=architecture.credits(),
        search=journal.searches[winner.method],
        other_searches={name: each for name, each in journal.searches.items() if name != winner.method},
        notes=_notes(finalists, winner) + notes,
        winner=winner.id,
        candidates=list(journal.candidates),
        **outcome,
    )
    result = ledger.finish(result, write_report)
    ledger.folder.hints.unlink(missing_ok=True)
    return result


def _notes(finalists: Finalists, delivered: Candidate) -> list[str]:
    leader, ledger = finalists.standings()[0], finalists.ledger
    training = training_notes(ledger) if delivered.id == leader.id else []
    race, setup = race_notes(finalists.entrants, leader, delivered), finalists.setup
    return setup.notes + ledger.decided.notes + race + training + detail_notes(setup.dataset.summary, delivered.size)


def deliver_early(finalists: Finalists) -> None:
    """After Ctrl-C: the leader as it is now, or as it left its last heat if that was better. Nothing is tested."""
    setup, folder, leader = finalists.setup, finalists.ledger.folder, finalists.standings()[0]
    say("Saving the best model so far. Press Ctrl-C again to leave without it.")
    calibrate_norms(finalists.network(leader), setup.task.images, leader.size, setup.task.backend)
    held_out = finalists.before_joining(leader) or finalists.validate(leader)
    if not held_out.loss <= (leader.validation_loss or held_out.loss):
        finalists.forget(leader)
        finished = FINAL in finalists.ledger.journal.trainings
        held_out = held_out if finished else finalists.validate(leader)
    write_untested(finalists, held_out, setup.dataset.split, setup.dataset.summary.pixels)
    say(f"{folder.onnx} is ready to use: {held_out.accuracy:.1%} on validation images.")


def write_untested(finalists: Finalists, held_out: HeldOut | None, split: Split, rule: PixelRule) -> None:
    """The leader's files, with the weights that it has now."""
    folder, leader = finalists.ledger.folder, finalists.standings()[0]
    split.write(folder.split)  # first, as weights without it would pass for having seen nothing
    dataset = replace(finalists.setup.dataset, summary=finalists.setup.dataset.summary.replace(pixels=rule))
    _write_model(finalists, *export_candidate(finalists.network(leader), leader.size, dataset, held_out))
    as_architecture(leader.architecture).write(folder.architecture)


def export_candidate(
    network: nn.Module, size: int, dataset: Dataset, held_out: HeldOut | None
) -> tuple[nn.Module, bytes]:
    """A calibrated copy of the network, and its file."""
    network = copy.deepcopy(network).cpu().eval()
    images = make_batch(dataset.validation.sample(_COMPARED_IMAGES, seed=0), size)
    if held_out is not None:
        sharpen(network, images, held_out.sharpness)
    return network, export_classifier(network, dataset.summary.classes, images, dataset.summary.pixels)


def _write_model(finalists: Finalists, network: nn.Module, model: bytes) -> None:
    write_tensors(finalists.ledger.folder.weights, network.state_dict())
    write_bytes(finalists.ledger.folder.onnx, model)


def _held_out(finalists: Finalists, candidate: Candidate) -> HeldOut | None:
    if finalists.setup.plan.request.search_only:
        return None
    return finalists.before_joining(candidate) or finalists.validate(candidate)


def _twin(finalists: Finalists, candidate: Candidate) -> Twin:
    admitted = finalists.admitted.get(candidate.id)
    latency_ms = admitted.latency_ms if admitted else None
    return Twin(lambda: to_onnx(finalists.untrained(candidate), candidate.size), latency_ms)


def _first_that_fits(finalists: Finalists) -> _Exported:
    setup = finalists.setup
    for candidate in finalists.standings():
        held_out = _held_out(finalists, candidate)
        network, model = export_candidate(finalists.network(candidate), candidate.size, setup.dataset, held_out)
        counts = count_network(network, candidate.size)
        latency_ms, notes = deciding_latency(model, setup.task.budget.latency_ms, _twin(finalists, candidate))
        cost = Cost(counts.params, counts.macs, latency_ms)
        if not (broken := setup.task.budget.exceeded_by(cost)):
            return _Exported(candidate, network, with_metadata(model, latency_ms=latency_ms), held_out, cost, notes)
        say(f"Passing over {candidate.description}: {' and '.join(broken)}.")
    raise no_longer_fits(broken)


def score_test_images(dataset: Dataset, model: bytes) -> tuple[Figures, Mistakes]:
    files, truths = zip(*dataset.test_files, strict=True)
    answers = []
    for answer in Predictor(model).predict(files):
        if not isinstance(answer, Prediction):
            raise ArchloomError(f"{answer} It was readable when the run began. Put it back and run the same command.")
        answers.append(answer)
    wrong = sorted(
        (at for at, each in enumerate(answers) if each.label != truths[at]), key=lambda at: -answers[at].confidence
    )
    mistakes = [
        Mistake(
            path=dataset.test_names[at],
            truth=truths[at],
            answer=answers[at].label,
            confidence=answers[at].confidence,
            jpeg=_thumbnail(files[at], dataset.summary.pixels),
        )
        for at in wrong[:_MISTAKES]
    ]
    labels, confidences = [each.label for each in answers], [each.confidence for each in answers]
    near_copies = [
        [Thumbnail(path=name, jpeg=_thumbnail(file, dataset.summary.pixels)) for name, file in pair.items()]
        for pair in dataset.near_copies
    ]
    figures = compare_labels(dataset.summary.classes, truths, labels, confidences, dataset.test_families)
    return figures, Mistakes(most_confident=mistakes, near_copies=near_copies)


def _thumbnail(file: ImageFile, rule: PixelRule) -> str:
    image, content = rule.decode(file), io.BytesIO()
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(content, "JPEG", quality=88)
    return base64.b64encode(content.getvalue()).decode()
