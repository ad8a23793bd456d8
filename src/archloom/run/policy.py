"""Every share of time and every threshold by which a run decides. A run stores its policy, and resumes with it."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from archloom.storage import Value

type Share = Annotated[float, Field(gt=0, lt=1)]
type Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
type NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
type Several[Item] = Annotated[tuple[Item, ...], Field(min_length=1)]

# For the searches that train. MixPath gets the most, as its finalists inherit the supernet's weights.
_SEARCH_SHARES = {"gdas": 0.25, "mixpath": 0.5, "relational": 0.25}


class TimePolicy(Value):
    """Each share is of the time that is left when its step begins."""

    reserve_seconds: NonNegative = 10  # to load the donors, then score, start and export a small network
    first_use_share: Share = 0.2  # downloads and compilation count against --time if they take no more than this
    reading_share: Share = 0.2  # for decoding a sample of the images,
    longest_reading_share: Share = 0.35  # which is taken only if decoding them all would take more than this
    search_share: Share = 0.11  # for a search that trains nothing,
    longest_search_seconds: Positive = 900  # and the most that such a search gets
    search_shares: Annotated[dict[str, Share], AfterValidator(lambda given: _SEARCH_SHARES | given)] = _SEARCH_SHARES
    search_and_training_share: Share = 0.83  # about what the race leaves to those two


class AutoPolicy(Value):
    """When `--method auto` lets networks from scratch compete with pretrained blocks."""

    ample_epochs: Positive = 100  # the time must allow so many, and then either
    fewest_units: PositiveInt = 4  # the limits leave no more of a donor than this,
    ample_images: PositiveInt = 20_000  # or there are this many images


class SearchPolicy(Value):
    """What the methods share."""

    # Training is fair to a network if it sees this many times √n images, n being their number. That is by the
    # throughput of a small network at 64 px, which larger ones exceed nearly twofold.
    fine_tuning_images: Positive = 150
    from_scratch_images: Positive = 1200
    modest_training_cost: Positive = 60e6  # the training cost of a network from scratch that nothing else bounds
    held_out_share: Share = 0.15  # of the training images, for a search to score on
    head_images: PositiveInt = 768  # that a classifier is fitted to where no search has done it
    proposals: PositiveInt = 3  # of a search that proposes only a few; and as many fallbacks


class AssemblePolicy(Value):
    probe_images: tuple[PositiveInt, PositiveInt] = (384, 1536)  # the fewest and the most
    # With fewer, a probe prefers shallow features that fine-tuning cannot improve.
    probe_images_per_class: PositiveInt = 20
    passes: PositiveInt = 60  # the probe gets as many images as leave time for so many passes
    survey_share: Share = 0.4  # of the search, for whole and truncated donors,
    longest_survey_share: Share = 0.8  # or this much, if it has not yet seen each donor at two sizes
    proposals: PositiveInt = 60


class GdasPolicy(Value):
    most_epochs: Positive = 250
    closing_seconds: Positive = 8  # to read the result and fit its skeleton,
    closing_share: Share = 0.25  # or this share of the search if that is less


class MixPathPolicy(Value):
    most_epochs: Positive = 200
    training_share: Share = 0.72  # of the search's time, by when the supernet is trained,
    scoring_share: Share = 0.96  # and by when its sub-networks are scored
    scored_images: tuple[PositiveInt, PositiveInt] = (256, 2048)  # the fewest and the most
    evaluations: PositiveInt = 100  # scoring gets as many images as leave time for so many networks
    untimed_evaluations: PositiveInt = 64
    most_evaluations: PositiveInt = 2000
    proposals: PositiveInt = 40


class RelationalPolicy(Value):
    most_epochs: Positive = 10
    untimed_share: Share = 0.25  # of --epochs
    training_share: Share = 0.85  # of the search's time
    most_held_out: PositiveInt = 1024


class RacePolicy(Value):
    """Successive halving among the finalists."""

    share: Share = 0.14  # of the time, usually
    shares: tuple[Share, Share] = (0.06, 0.35)  # the least and the most
    # The race gets less if the winner could not be fine-tuned for the first number of epochs, and the spare time
    # beyond the second. Both are by an estimate of the speed that is about half the real one.
    winner_epochs: tuple[Positive, Positive] = (10, 15)
    latest_end: Share = 0.5  # with its validations, as a share of what the race and the winner have between them
    # There are so many finalists if each can see so many images in the first rung.
    images_by_finalists: dict[Annotated[int, Field(ge=2)], NonNegativeInt] = {8: 2000, 4: 600, 2: 0}  # noqa: RUF012
    untimed_finalists: PositiveInt = 4
    shortest_rung_seconds: Positive = 1.5
    rung_epoch_share: Share = 0.2  # at most, of the epochs that are of use to the recipe
    cost_power: NonNegative = 0.6  # a finalist's time grows with this power of its training cost
    hopeless_loss: Positive = Field(default=1.3, ge=1)  # times the leader's; a finalist with more is pruned
    validation_images: PositiveInt = 1000
    validation_images_per_class: PositiveInt = 5
    # After so many candidates over a limit, only those that are likely to fit are timed.
    spare_measurements: PositiveInt = 4
    # Two finalists tie if the gap in loss, summed over the images, is a log likelihood ratio under this,
    tie_evidence: NonNegative = 2
    tie_loss: NonNegative = 0.01  # or if the mean gap is under this;
    tie_accuracy: NonNegative = 0.001  # and if they are equally accurate to within this


class TeacherPolicy(Value):
    share: Share = 0.16  # of the time
    overrun: Positive = 1.2  # times that, at the most
    sizes: Several[PositiveInt] = (128, 160, 224)
    least_advantage: NonNegative = 1.7  # the teacher's training cost over the student's
    least_cover: NonNegative = 0.3  # the share of the images that it must have time for
    most_images: PositiveInt = 100_000
    untimed_training_cost: Positive = 250e6  # the most training cost of a teacher in a run that is sized by epochs,
    epochs_worth_tuning: PositiveInt = 20  # where it is fine-tuned from so many epochs on
    tuning_share: Share = 0.75  # of its time
    tuning_epochs: Positive = 4


class TrainingPolicy(Value):
    rate_shares: Several[Positive] = (1, 0.2, 0.2)  # of the learning rate, for each attempt at the final training
    least_joining_share: Share = 0.05  # of the training images; fewer validation images would add nothing to them


class LanguagePolicy(Value):
    most_epochs: Positive = 300
    most_search_epochs: Positive = 200
    search_steps: PositiveInt = 1500  # the supernet is as wide as leaves time for so many
    tokens_a_parameter: Positive = 3  # that the training should see
    untimed_width: PositiveInt = 256  # where nothing else bounds the model,
    untimed_search_width: PositiveInt = 64  # or the supernet


class SweepPolicy(Value):
    group_size: PositiveInt = 4  # networks that share their batches
    most_epochs: PositiveInt = 200
    training_share: Share = 0.88  # of the time; the rest is for measuring and saving


class Policy(Value):
    time: TimePolicy = Field(default_factory=TimePolicy)
    auto: AutoPolicy = Field(default_factory=AutoPolicy)
    search: SearchPolicy = Field(default_factory=SearchPolicy)
    assemble: AssemblePolicy = Field(default_factory=AssemblePolicy)
    gdas: GdasPolicy = Field(default_factory=GdasPolicy)
    mixpath: MixPathPolicy = Field(default_factory=MixPathPolicy)
    relational: RelationalPolicy = Field(default_factory=RelationalPolicy)
    race: RacePolicy = Field(default_factory=RacePolicy)
    teacher: TeacherPolicy = Field(default_factory=TeacherPolicy)
    training: TrainingPolicy = Field(default_factory=TrainingPolicy)
    language: LanguagePolicy = Field(default_factory=LanguagePolicy)
    sweep: SweepPolicy = Field(default_factory=SweepPolicy)
