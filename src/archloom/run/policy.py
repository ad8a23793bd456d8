"""Every share of time and every threshold by which a run decides. A run stores its policy, and resumes with it."""

from pydantic import Field

from archloom.storage import Value


class TimePolicy(Value):
    """Each share is of the time that is left when its step begins."""

    reserve_seconds: float = 10  # to load the donors, then score, start and export a small network
    first_use_share: float = 0.2  # downloads and compilation count against --time if they take no more than this
    reading_share: float = 0.2  # for decoding a sample of the images,
    longest_reading_share: float = 0.35  # which is taken only if decoding them all would take more than this
    search_share: float = 0.11  # for a search that trains nothing,
    longest_search_seconds: float = 900  # and the most that such a search gets
    # For the searches that train. MixPath gets the most, as its finalists inherit the supernet's weights.
    search_shares: dict[str, float] = {"gdas": 0.25, "mixpath": 0.5, "relational": 0.25}  # noqa: RUF012
    search_and_training_share: float = 0.83  # about what the race leaves to those two


class AutoPolicy(Value):
    """When `--method auto` lets networks from scratch compete with pretrained blocks."""

    ample_epochs: float = 100  # the time must allow so many, and then either
    fewest_units: int = 4  # the limits leave no more of a donor than this,
    ample_images: int = 20_000  # or there are this many images


class SearchPolicy(Value):
    """What the methods share."""

    # Training is fair to a network if it sees this many times √n images, n being their number. That is by the
    # throughput of a small network at 64 px, which larger ones exceed nearly twofold.
    fine_tuning_images: float = 150
    from_scratch_images: float = 1200
    modest_training_cost: float = 60e6  # the training cost of a network from scratch that nothing else bounds
    held_out_share: float = 0.15  # of the training images, for a search to score on
    head_images: int = 768  # that a classifier is fitted to where no search has done it
    proposals: int = 3  # of a search that proposes only a few; and as many fallbacks


class AssemblePolicy(Value):
    probe_images: tuple[int, int] = (384, 1536)  # the fewest and the most
    probe_images_per_class: int = 20  # with fewer, a probe prefers shallow features that fine-tuning cannot improve
    passes: int = 60  # the probe gets as many images as leave time for so many passes
    survey_share: float = 0.4  # of the search, for whole and truncated donors,
    longest_survey_share: float = 0.8  # or this much, if it has not yet seen each donor at two sizes
    proposals: int = 60


class GdasPolicy(Value):
    most_epochs: float = 250
    closing_seconds: float = 8  # to read the result and fit its skeleton,
    closing_share: float = 0.25  # or this share of the search if that is less


class MixPathPolicy(Value):
    most_epochs: float = 200
    training_share: float = 0.72  # of the search's time, by when the supernet is trained,
    scoring_share: float = 0.96  # and by when its sub-networks are scored
    scored_images: tuple[int, int] = (256, 2048)  # the fewest and the most
    evaluations: int = 100  # scoring gets as many images as leave time for so many networks
    untimed_evaluations: int = 64
    most_evaluations: int = 2000
    proposals: int = 40


class RelationalPolicy(Value):
    most_epochs: float = 10
    untimed_share: float = 0.25  # of --epochs
    training_share: float = 0.85  # of the search's time
    most_held_out: int = 1024


class RacePolicy(Value):
    """Successive halving among the finalists."""

    share: float = 0.14  # of the time, usually
    shares: tuple[float, float] = (0.06, 0.35)  # the least and the most
    # The race gets less if the winner could not be fine-tuned for the first number of epochs, and the spare time
    # beyond the second. Both are by an estimate of the speed that is about half the real one.
    winner_epochs: tuple[float, float] = (10, 15)
    latest_end: float = 0.5  # with its validations, as a share of what the race and the winner have between them
    # There are so many finalists if each can see so many images in the first rung.
    images_by_finalists: dict[int, int] = {8: 2000, 4: 600, 2: 0}  # noqa: RUF012  # pydantic copies defaults
    untimed_finalists: int = 4
    shortest_rung_seconds: float = 1.5
    rung_epoch_share: float = 0.2  # at most, of the epochs that are of use to the recipe
    cost_power: float = 0.6  # a finalist's time grows with this power of its training cost
    hopeless_loss: float = 1.3  # times the leader's; a finalist with more is pruned
    validation_images: int = 1000
    validation_images_per_class: int = 5
    spare_measurements: int = 4  # after so many candidates over a limit, only those that are likely to fit are timed
    # Two finalists tie if the gap in loss, summed over the images, is a log likelihood ratio under this,
    tie_evidence: float = 2
    tie_loss: float = 0.01  # or if the mean gap is under this;
    tie_accuracy: float = 0.001  # and if they are equally accurate to within this


class TeacherPolicy(Value):
    share: float = 0.16  # of the time
    overrun: float = 1.2  # times that, at the most
    sizes: tuple[int, ...] = (128, 160, 224)
    least_advantage: float = 1.7  # the teacher's training cost over the student's
    least_cover: float = 0.3  # the share of the images that it must have time for
    most_images: int = 100_000
    untimed_training_cost: float = 250e6  # the most training cost of a teacher in a run that is sized by epochs,
    epochs_worth_tuning: int = 20  # where it is fine-tuned from so many epochs on
    tuning_share: float = 0.75  # of its time
    tuning_epochs: float = 4


class TrainingPolicy(Value):
    rate_shares: tuple[float, ...] = (1, 0.2, 0.2)  # of the learning rate, for each attempt at a training that diverges
    least_joining_share: float = 0.05  # of the training images; fewer validation images would add nothing to them


class LanguagePolicy(Value):
    most_epochs: float = 300
    most_search_epochs: float = 200
    search_steps: int = 1500  # the supernet is as wide as leaves time for so many
    tokens_a_parameter: float = 3  # that the training should see
    untimed_width: int = 256  # where nothing else bounds the model,
    untimed_search_width: int = 64  # or the supernet


class SweepPolicy(Value):
    group_size: int = 4  # networks that share their batches
    most_epochs: int = 200
    training_share: float = 0.88  # of the time; the rest is for measuring and saving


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
