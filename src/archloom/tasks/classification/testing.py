"""The look at the test images: the figures of an exported classifier, and pictures of its worst mistakes."""

import base64
import io

from archloom.data.dataset import Dataset
from archloom.errors import ArchloomError
from archloom.inference.files import ImageFile
from archloom.inference.images import PixelRule
from archloom.inference.metrics import Figures, compare_labels
from archloom.inference.predictor import Prediction, Predictor
from archloom.records.result import Mistake, Mistakes, Thumbnail

_MISTAKES, _THUMBNAIL = 18, 160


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
