"""The steps of a run on text: search, train, export, test."""

import json
import math
from dataclasses import replace
from functools import partial

import torch

from archloom.cost.budget import no_longer_fits
from archloom.cost.deciding import Twin, deciding_latency
from archloom.errors import DivergedError
from archloom.exports.onnx import with_metadata
from archloom.networks.weights import is_whole, load_weights, write_tensors
from archloom.pipeline.divergence import train_until_stable
from archloom.pipeline.notes import training_notes
from archloom.progress import say
from archloom.runs.clock import Duration
from archloom.runs.ledger import Ledger
from archloom.runs.result import FINAL
from archloom.storage import write_bytes
from archloom.text.export import export_step
from archloom.text.network import LanguageNetwork, Recurrent
from archloom.text.predictor import TextPredictor
from archloom.text.report import write_report
from archloom.text.result import TextResult
from archloom.text.search import search_cell, supernet
from archloom.text.setup import METHOD, Setup
from archloom.text.sizing import SEARCH_STEPS
from archloom.training.checkpoints import Checkpoint
from archloom.training.memory import reporting_exhausted_memory
from archloom.training.recipes import Recipe

_MOST_EPOCHS, _MOST_SEARCH_EPOCHS = 300, 200
_SHORT_SEARCH = "The search took only {} steps, so its cell is little better than a random draw. Give it more time."


def run_steps(setup: Setup, ledger: Ledger) -> TextResult:
    architecture = setup.shape
    with reporting_exhausted_memory():
        if setup.request.architecture is None:
            with ledger.stage("search"):
                if METHOD not in ledger.journal.searches:
                    _search(setup, ledger)
                architecture = architecture.replace(cell=ledger.journal.searches[METHOD]["cells"][0]["cell"])
                width = ledger.decided.remember("width of the found cell", partial(setup.width_for, architecture))
            architecture = architecture.replace(width=width)
            say(f"The cell: {architecture.cell}")
        with ledger.stage("training"):
            untrained = setup.sizing.cost(architecture)
            network = architecture.build() if setup.request.search_only else _train(setup, architecture, ledger)
    with ledger.stage("export"):
        twin = Twin(lambda: export_step(architecture.build(), setup.corpus.words), untrained.latency_ms)
        return _deliver(setup, architecture, network, twin, ledger)


def _search(setup: Setup, ledger: Ledger) -> None:
    settings, clock, remember = setup.settings, setup.plan.clock, ledger.decided.remember
    seconds = setup.plan.search_seconds(METHOD, [METHOD])
    end = seconds and remember("end of the search", lambda: clock.seconds + seconds)
    affordable = partial(setup.sizing.search_width, setup.shape.width, seconds)
    width = settings.search_width or remember("search width", affordable)
    torch.default_generator.manual_seed(setup.request.seed)
    network = supernet(len(setup.corpus.words), width, as_published=settings.preset is not None)
    trainer = setup.trainer(network, setup.search_recipe(width))
    length = Duration(
        settings.search_epochs or setup.request.epochs or _MOST_SEARCH_EPOCHS, end and end - clock.seconds
    )
    checkpoint = Checkpoint(ledger.folder.checkpoint("search"), ledger.record)
    record = search_cell(trainer.started(network), trainer, settings, length, checkpoint)
    ledger.record(searches={METHOD: {**record, "width": width}})
    checkpoint.path.unlink(missing_ok=True)


def _train(setup: Setup, architecture: Recurrent, ledger: Ledger) -> LanguageNetwork:
    weights = ledger.folder.stage_weights(FINAL)
    checkpoint = Checkpoint(ledger.folder.checkpoint(FINAL), ledger.record)

    def train(recipe: Recipe) -> None:
        torch.default_generator.manual_seed(setup.request.seed)
        trainer = setup.trainer(network := architecture.build(), recipe)
        length = Duration(setup.request.epochs or _MOST_EPOCHS, setup.plan.final(setup.closing_seconds).seconds)
        summary = trainer.train(trainer.started(network), setup.corpus.validation, length, checkpoint)
        write_tensors(weights, network.state_dict())
        ledger.record(trainings={FINAL: summary})
        checkpoint.path.unlink(missing_ok=True)

    is_done = FINAL in ledger.journal.trainings and is_whole(weights)
    if not (is_done or train_until_stable(train, setup.recipe(architecture.width), ledger)):
        raise DivergedError("Training keeps diverging. Try a new run with a lower learning_rate, or another --seed.")
    load_weights(network := architecture.build(), weights)
    return network


def _deliver(setup: Setup, architecture: Recurrent, network: LanguageNetwork, twin: Twin, ledger: Ledger) -> TextResult:
    corpus, folder, budget = setup.corpus, ledger.folder, setup.request.budget
    model = export_step(network, corpus.words)
    latency_ms, notes = deciding_latency(model, budget.latency_ms, twin)
    cost = replace(architecture.cost(), latency_ms=latency_ms)
    if broken := budget.exceeded_by(cost):
        raise no_longer_fits(broken)
    validation = test = None
    if not setup.request.search_only:
        validation, test = map(TextPredictor(model).perplexity, (corpus.validation, corpus.test))
        if not math.isfinite(validation + test):
            raise DivergedError("The state overflows on the held-out text. Try a new run with another --seed.")
        write_tensors(folder.weights, network.state_dict(), words=json.dumps(corpus.words))
        write_bytes(folder.onnx, with_metadata(model, latency_ms=cost.latency_ms))
    architecture.write(folder.architecture)
    search = dict(ledger.journal.searches.get(METHOD, {}))
    if search and search["steps"] < SEARCH_STEPS / 3:
        notes.append(_SHORT_SEARCH.format(search["steps"]))
    result = TextResult(
        method=METHOD if search else "train",
        description=architecture.describe(),
        architecture=architecture.model_dump(mode="json"),
        **cost.limited(),
        **ledger.account(),
        validation_perplexity=validation,
        test_perplexity=test,
        data=corpus.summary,
        training=ledger.journal.trainings.get(FINAL),
        candidates=search.pop("cells", []),
        search=search,
        notes=notes + training_notes(ledger),
    )
    return ledger.finish(result, write_report)
