"""The sentences that state an accuracy and what limits it. The terminal, result.json and the report share them."""

from typing import TYPE_CHECKING

from archloom.errors import names

if TYPE_CHECKING:  # `archloom --help` imports this file, and must not wait for numpy
    from archloom.inference.metrics import ClassFigures, Figures, Interval

_MOST_NAMED = 5


def percent(share: float | None, decimals: int = 1) -> str:
    """A share as text, with as many more decimals as keep it from being rounded to all or to nothing."""
    if share is None:
        return "-"
    while 0 < share < 1 and round(100 * share, decimals) in (0, 100) and decimals < 6:
        decimals += 1
    return f"{share:.{decimals}%}"


def span(interval: Interval | None) -> str:
    return "-" if interval is None else " to ".join(map(percent, interval))


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def scope(figures: Figures, part: str) -> str:
    """The words that follow an accuracy: the images that it was measured on, and its interval."""
    images = counted(figures.images, "image" if part == "all" else f"{part} image")
    return f"on {images} (95% interval {span(figures.interval)})"


def comparisons(figures: Figures) -> list[str]:
    """Sentences that put the accuracy in context: baselines, the known classes alone, and related images."""
    baseline, lines = figures.baseline, []
    if figures.chance < 1:
        lines += [
            f"Always answering {baseline.label!r} gets {percent(baseline.accuracy, 2)}.",
            f"Balanced accuracy is {percent(figures.balanced_accuracy)} ({span(figures.balanced_interval)}), "
            f"where chance is {percent(figures.chance)}.",
        ]
    if known := figures.known:
        lines.append(
            f"On the {counted(known.images, 'image')} of classes that the model knows, "
            f"the accuracy is {percent(known.accuracy, 2)} ({span(known.interval)})."
        )
    if figures.groups < figures.images:
        lines.append(
            f"Some images are related: they form {counted(figures.groups, 'independent group')}, "
            f"and the interval is that of about {counted(round(figures.effective_images), 'unrelated image')}."
        )
    return lines


def warnings_about(figures: Figures) -> list[str]:
    """Why the accuracy may mislead, in a few lines however many classes there are."""
    warnings = _guessing(figures)
    if unknown := figures.unknown_classes:
        images = sum(figures.per_class[name].images for name in unknown)
        warnings.append(f"The model has no class for {names(unknown)}, which makes {counted(images, 'error')}.")
    warnings += _weak_classes(figures)
    if untested := [name for name, each in figures.per_class.items() if not each.images]:
        warnings.append(f"There is no image of {names(untested)}, so the figures cover only the other classes.")
    return warnings


def weakest_first(figures: Figures) -> list[str]:
    """The classes that have images: the failing, then the rare, each by the best recall that its interval allows."""

    def strength(name: str) -> tuple[bool, bool, Interval]:
        each = figures.per_class[name]
        return not each.failing, not (each.failing or each.rare), (each.interval or (0, 1))[::-1]

    return sorted((name for name, each in figures.per_class.items() if each.images), key=strength)


def _guessing(figures: Figures) -> list[str]:
    constant = f"always answering {figures.baseline.label!r}"
    if figures.chance == 1:
        return [f"All images are of one class, so {constant} gets 100%. They cannot show that the model has learned."]
    verdicts = (
        (constant, figures.beats_baseline, figures.accuracy > figures.baseline.accuracy),
        # A mean of recalls is not exact in floating point.
        ("chance", figures.beats_chance, figures.balanced_accuracy > figures.chance + 1e-9),
    )
    lines = []
    if behind := [rival for rival, _, is_ahead in verdicts if not is_ahead]:
        lines.append(f"On these images the model is no better than {' or than '.join(behind)}.")
    if unproven := [rival for rival, beats, is_ahead in verdicts if is_ahead and not beats]:
        lines.append(f"The model's lead could be luck: it may be no better than {' or than '.join(unproven)}.")
    return lines


def _weak_classes(figures: Figures) -> list[str]:
    unknown = set(figures.unknown_classes)
    known = {name: figures.per_class[name] for name in weakest_first(figures) if name not in unknown}
    weak = [(name, each) for name, each in known.items() if each.failing or each.rare]
    lines = [_class_line(name, each) for name, each in weak[:_MOST_NAMED]]
    if rest := [each for _, each in weak[_MOST_NAMED:]]:
        correct, images = sum(each.correct for each in rest), sum(each.images for each in rest)
        more = counted(len(rest), "more rare or failing class", "more rare or failing classes")
        lines.append(f"In {more}, {correct:,} of {images:,} are right.")
    return lines


def _class_line(name: str, figures: ClassFigures) -> str:
    kind = " and ".join(["rare"] * figures.rare + ["failing"] * figures.failing)
    answers = "it is never the answer" if figures.precision is None else f"precision {percent(figures.precision)}"
    recall = f"recall {percent(figures.recall)} ({span(figures.interval)})"
    return f"The class {name!r} is {kind}: {figures.correct:,} of {figures.images:,} right, {recall}; {answers}."
