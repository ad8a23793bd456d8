"""The end of a run: export, the deciding measurement, the one look at the test images, and the files."""

from typing import Any

from archloom.cost.budget import Cost
from archloom.cost.measure import Counts, count_network
from archloom.data.batches import make_batch
from archloom.errors import ArchloomError
from archloom.export.onnx import export_classifier
from archloom.inference.metrics import Figures, compare_labels
from archloom.inference.predictor import Prediction, Predictor
from archloom.inference.session import measure_latency
from archloom.networks.families import as_architecture
from archloom.networks.weights import write_tensors
from archloom.pipeline.finalists import Finalists
from archloom.pipeline.setup import Setup
from archloom.progress import say
from archloom.report.page import write_report
from archloom.runs.ledger import Ledger
from archloom.runs.result import Candidate, Result
from archloom.storage import write_bytes

_COMPARED_IMAGES = 16
_TIMING_ATTEMPTS = 4


def deliver(setup: Setup, finalists: Finalists, ledger: Ledger) -> Result:
    winner, model, counts, latency_ms = _first_that_fits(setup, finalists)
    folder = ledger.folder
    outcome = dict[str, Any](validation_accuracy=None, test_accuracy=None, test=None, training=None)
    if not setup.plan.request.search_only:
        write_tensors(folder.weights, finalists.network(winner.id).state_dict())
        write_bytes(folder.onnx, model)
        test = _test(setup, model)
        outcome = {
            "validation_accuracy": finalists.validate(winner.id)[0],
            "test_accuracy": test.accuracy,
            "test": test,
            "training": ledger.journal.trainings[finalists.last_stage(winner.id) or "final"],
        }
    architecture = as_architecture(winner.architecture)
    architecture.write(folder.architecture)
    setup.dataset.split.write(folder.split)
    ledger.record()
    journal = ledger.journal
    result = Result(
        method=winner.method,
        description=winner.description,
        architecture=winner.architecture,
        classes=setup.dataset.summary.classes,
        size=architecture.size,
        params=counts.params,
        macs=counts.macs,
        latency_ms=latency_ms,
        seconds=round(journal.seconds, 2),
        stage_seconds=journal.stage_seconds,
        request=journal.request,
        data=setup.dataset.summary,
        donors=architecture.credits(),
        search=journal.search or {},
        winner=winner.id,
        candidates=list(journal.candidates),
        **outcome,
    )
    write_report(result, folder.report)
    result.write(folder.result)  # last: it marks the run as finished
    return result


def _first_that_fits(setup: Setup, finalists: Finalists) -> tuple[Candidate, bytes, Counts, float]:
    for candidate in finalists.standings():
        network, size = finalists.network(candidate.id), candidate.architecture["size"]
        images = make_batch(setup.dataset.validation.sample(_COMPARED_IMAGES, seed=0), size)
        model, counts = export_classifier(network, setup.dataset.summary.classes, images), count_network(network, size)
        # The same graph fitted before training, so a first miss is most likely other load on the machine.
        for attempt in range(_TIMING_ATTEMPTS):
            latency_ms = measure_latency(model, rounds=10 << attempt)
            broken = setup.task.budget.exceeded_by(Cost(counts.params, counts.macs, latency_ms))
            if not broken:
                return candidate, model, counts, latency_ms
        say(f"Passing over {candidate.description}: {' and '.join(broken)}.")
    raise ArchloomError(
        f"The trained network now measures {' and '.join(broken)}, though it fitted before. "
        "Nothing is lost: run the same command again when the machine is quiet."
    )


def _test(setup: Setup, model: bytes) -> Figures:
    paths, truths = zip(*setup.dataset.test_files, strict=True)
    labels = []
    for answer in Predictor(model).predict(paths):
        if not isinstance(answer, Prediction):
            raise ArchloomError(f"{answer} It was readable when the run began. Put it back and run the same command.")
        labels.append(answer.label)
    return compare_labels(setup.dataset.summary.classes, truths, labels)
