"""A short fine-tuning of the teacher. Its features then stress what tells the classes apart, and teach more."""

from collections.abc import Collection

from torch import nn

from archloom.methods.assemble.method import initialise_without_search
from archloom.methods.assemble.settings import AssembleSettings
from archloom.networks.assembly import Assembly
from archloom.networks.donors import Donor
from archloom.networks.weights import load_weights, write_tensors
from archloom.pipeline.setup import Setup
from archloom.runs.clock import Duration
from archloom.runs.ledger import Ledger
from archloom.training.checkpoints import Checkpoint
from archloom.training.invariance import Features
from archloom.training.jobs import TrainingJob, TrainingResult
from archloom.training.recipes import FINE_TUNING

STAGE = "teacher"
_MOST_EPOCHS = 4
_SHARE = 0.75  # of the teacher's time
_PASSES, _OTHER_IMAGES = 7, 2500  # two epochs and the hints; the probe and the norms


def tuning_images(images: int) -> int:
    """The least that a tuned teacher costs, counted as images in a forward pass."""
    return _PASSES * images + _OTHER_IMAGES


def tune(donor: Donor, size: int, setup: Setup, ledger: Ledger, augmentation: Collection[str]) -> bool:
    """Returns whether the weights are now in the run folder. The validation images stay out, and so stay honest."""
    task, folder, allowed = setup.task, ledger.folder, setup.plan.teaching_seconds()
    end = allowed and task.deadline("tuning the teacher", _SHARE * allowed)
    donor = donor.for_whole_use(size)
    whole = Assembly.whole(donor, size, task.images.classes)
    network = initialise_without_search(whole, {donor.record.name: donor}, task, AssembleSettings())
    trainer = task.trainer(task.images, FINE_TUNING, augmentation)
    trainer = trainer.with_smaller_batches(min(filter(None, (FINE_TUNING.batch_size, task.training.batch_size))))
    length, checkpoint = Duration(_MOST_EPOCHS, end and end - task.clock.seconds), folder.checkpoint(STAGE)
    stint = TrainingJob(trainer, network, size, length, "Tuning the teacher", Checkpoint(checkpoint, ledger.record))
    if isinstance(outcome := stint(task.backend.device), TrainingResult):
        write_tensors(folder.stage_weights(STAGE), outcome.weights)
    checkpoint.unlink(missing_ok=True)
    return isinstance(outcome, TrainingResult)


def tuned_features(donor: Donor, size: int, setup: Setup, ledger: Ledger) -> nn.Module:
    donor = donor.for_whole_use(size)
    network = Assembly.whole(donor, size, setup.task.images.classes).build({donor.record.name: donor})
    load_weights(network, ledger.folder.stage_weights(STAGE))
    return Features(network, size).eval()
