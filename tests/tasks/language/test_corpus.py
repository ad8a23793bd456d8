import gzip
import unicodedata

import numpy as np
import pytest

from archloom import ArchloomError
from archloom.tasks.language.corpus import as_streams, read_corpus
from tests.making import write_text


def test_a_file_as_people_save_it_reads_as_a_clean_one(tmp_path):
    text = write_text(tmp_path / "clean.txt").read_text().replace("v", "é")
    (tmp_path / "clean.txt").write_text(text, encoding="utf-8")
    saved = unicodedata.normalize("NFD", text).replace(" ", " \t").replace("\n", " \r\n\r\n").rstrip()
    (tmp_path / "saved.txt").write_bytes(saved.encode("utf-8-sig"))
    (tmp_path / "packed.txt.gz").write_bytes(gzip.compress(text.encode()))
    assert len({read_corpus(each).digest for each in tmp_path.iterdir()}) == 1


def test_the_vocabulary_comes_from_the_training_text_alone(tmp_path):
    (tmp_path / "ptb.train.txt").write_text("a b a\n" * 100 + "once\n")
    (tmp_path / "ptb.valid.txt").write_text("a once new\n")
    (tmp_path / "ptb.test.txt").write_text("new new new b\n")
    corpus = read_corpus(tmp_path)
    assert corpus.words == ["<eos>", "<unk>", "a", "b"]
    assert (corpus.validation.tolist(), corpus.test.tolist()) == ([2, 1, 1, 0], [1, 1, 1, 3, 0])


def test_a_text_that_marks_unknown_words_keeps_its_rare_ones(tmp_path):
    (tmp_path / "text").write_text("once\n" + "a <unk> a\n" * 200)
    assert read_corpus(tmp_path / "text").words == ["<eos>", "<unk>", "a", "once"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.txt": "a b".encode("utf-16")}, "not UTF-8"),
        ({"train.txt": "é".encode("latin-1")}, "not UTF-8"),
        ({"train.txt": b"a b c"}, "only 4 tokens"),
        ({"train.txt": b"a " * 999, "test.txt": b" \n"}, "empty"),
        ({"train.txt": b"a", "old_train.txt": b"a"}, "name one part"),
        ({"train.txt": "".join(f"{number}\n" for number in range(999)).encode()}, "parted by spaces"),
        ({"train.txt": b"a b " * 999, "test.txt": b"a b " * 999}, "a copy"),
        ({"train.txt.gz": gzip.compress(b"a " * 999)[:10] + b"\xff" * 20}, "Cannot unpack"),
        ({"valid.txt": b"a"}, "no training text"),
        ({"cat.jpg": b""}, "named as a part"),
    ],
)
def test_what_cannot_be_used_is_explained(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ArchloomError, match=message):
        read_corpus(tmp_path)


def test_streams_ask_for_every_token_once_after_the_one_before():
    inputs, targets = as_streams(np.arange(1, 11), 3)
    assert sorted(targets[targets >= 0]) == list(range(1, 11))
    assert np.array_equal(inputs[targets >= 0], targets[targets >= 0] - 1)
