"""Setting up a run on images, and the order of its stages."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing

import torch

from archloom.backends.choosing import choose_backend
from archloom.data.dataset import Dataset
from archloom.errors import ArchloomError
from archloom.methods.assemble.settings import AssembleSettings
from archloom.methods.auto import choose_methods
from archloom.methods.contract import Method
from archloom.networks.donors import load_donor
from archloom.run.run import Run
from archloom.run.stage import Stage, State
from archloom.searching.context import SearchContext
from archloom.stages.admit import Admit
from archloom.stages.distil import Distil
from archloom.stages.export import Export
from archloom.stages.halve import Halve
from archloom.stages.images import ChooseAugmentation, ImageLearner, race_images, search_images
from archloom.stages.propose import Propose
from archloom.stages.teachers import ChooseTeacher
from archloom.stages.train import Train
from archloom.targets.budget import LATENCY_MARGIN
from archloom.training.throughput import Throughput, measure_throughput
from archloom.workers.choosing import choose_executor
from archloom.workers.executor import Executor


class PaceState(State):
    """What a method builds follows from these."""

    key = "pace"
    throughput: Throughput | None = None
    training_seconds: float | None = None


def image_stages(learner: ImageLearner) -> list[Stage]:
    run = learner.run
    finding = [*(Propose(run, method) for method in learner.methods.values()), Admit(learner)]
    if run.request.search_only:
        return [*finding, Export(learner)]
    racing = [ChooseAugmentation(learner), Halve(learner)]
    if _may_have_a_teacher(learner):
        teachers = ChooseTeacher(learner.context)
        racing = [teachers, *racing, Distil(learner, teachers)]
    return [*finding, *racing, Train(learner), Export(learner)]


def _may_have_a_teacher(learner: ImageLearner) -> bool:
    """Unless the user says otherwise, a run has a default teacher if it has the default donors."""
    request = learner.run.request
    if request.training.teacher is not None:
        return bool(request.training.teacher)
    return bool({"assemble", "finetune"} & set(learner.methods)) and request.settings(AssembleSettings).zoo is None


def start_workers(dataset: Dataset, run: Run) -> AbstractContextManager[Executor]:
    """The run's executor, with the images that the search and the race need."""
    images = search_images(dataset, run) + race_images(dataset, run)
    return closing(choose_executor(run.request.ray, run.request.device, images))


def set_up[Kind: ImageLearner](
    kind: Callable[[Dataset, SearchContext, Mapping[str, Method]], Kind],
    dataset: Dataset,
    run: Run,
    executor: Executor | None = None,
) -> tuple[Kind, list[str]]:
    """Returns a learner of this kind, and notes on its choice of methods. A budget that cannot be met is refused."""
    request, images, pace = run.request, search_images(dataset, run), run.track(PaceState)
    # A run that is sized by epochs must repeat exactly, so timing may not choose its precision.
    may_round = request.training.precision == "auto" and request.budget.seconds is not None
    backend = choose_backend(request.device, request.training.precision)
    backend, throughput = measure_throughput(images, backend, may_round)
    if pace.throughput is None:
        pace.throughput, pace.training_seconds = throughput, run.plan.training_seconds([request.method])
    context = SearchContext(
        run,
        images,
        backend,
        pace.throughput,
        executor=executor or Executor(backend.device),
        training_seconds=pace.training_seconds,
        further_images=len(dataset.train) - len(images),
        data_digest=dataset.content_digest,
        former_digests=dataset.former_digests if dataset.split.inherited else dict,
    )
    torch.default_generator.manual_seed(request.seed)
    methods, notes = choose_methods(context)
    learner = kind(dataset, context, methods)
    if run.is_new:
        if request.training.teacher:
            load_donor(request.training.teacher, downloading=run.clock.paused)  # refuses a wrong name now
        smallest = next(iter(methods.values())).smallest()  # the first method fits if any does
        if broken := request.budget.exceeded_by(smallest, LATENCY_MARGIN):
            subject = "This network" if request.architecture else "The smallest network on offer"
            raise ArchloomError(f"{subject} has {' and '.join(broken)}. Raise the limit.")
        run.plan.require(learner.shortest_run_seconds(smallest), "train a network of this size", spare=0)
    return learner, notes
