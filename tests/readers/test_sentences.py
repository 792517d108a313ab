import gzip
from pathlib import Path
from unittest import mock

import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.captions import sentences
from dgcn_jax.readers.captions.merging import MAX_CAPTION_CHARACTERS
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from dgcn_jax.readers.captions.sentences import read_sentences

CASES = Path(__file__).with_name("cases")
TWO = ["A dog, wet.", 'A "Cat"!']
QUOTED = ['"A dog, wet."', '"A ""Cat""!"']


def read(*paths, **options):
    return read_sentences(paths, CaptionOptions(**options))


@pytest.mark.parametrize(
    "name", sorted({p.name for p in CASES.iterdir()} - {"by-split.json", "instagram-posts.json"})
)
def test_any_caption_file(name):
    images, _ = read_captions([CASES / name])
    assert read(CASES / name) == [text for image in images for text in image.captions]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffA dog,\twet.\r\n\r\n" + "\n".join(TWO * 2)),
        ("a.txt.gz", gzip.compress("\n".join(TWO).encode(), mtime=0)),
        ("a.csv", "\n".join(QUOTED)),
        ("a.txt", "My sentences\n\nSentence\n" + "\n".join([TWO[0], QUOTED[1]])),
        ("a.csv", "Mine\nn;text;label\n" + "".join(f"1;{text};x\n" for text in QUOTED)),
        ("a.csv", "image,caption\n" + f"a.jpg,{QUOTED[0]}\n,{QUOTED[1]}"),
        ("a.json", TWO),
        ("a.json", {"title": "Mine", "sentences": TWO}),
        ("a.json", {"train": TWO, "test": ["Held out."]}),
        ("a.json", {"rows": [{"id": 1, "sentence": text} for text in TWO]}),
        ("a.jsonl", '{"text": "A dog, wet."}\n{"text": "A \\"Cat\\"!"}'),
    ],
)
def test_sentences_without_images(file, name, content):
    assert read(file(content, name)) == TWO


@pytest.mark.parametrize(
    "lines",
    [
        ["Signs, text, and a name on a wall.", '"Stop', 'A 12" pie'],
        ["Saved as dog.jpg, in 2020", "A dog", "A cat"],
        ["Dogs\tbark loudly", "Cats\tsleep"],
        ["[Music] plays", "Player #1 waits"],
    ],
)
def test_plain_lines_stay_whole(file, lines):
    assert read(file("\n".join(lines))) == [line.replace("\t", " ") for line in lines]


def test_val_and_test_are_left_out_and_counted_once(file):
    table = file("image,caption,split\na.jpg,one,train\nb.jpg,two,\nb.jpg,three,val\n", "a.csv")
    images = [{"id": 1, "split": "test"}, {"id": 2}]
    notes = [{"image_id": 1, "caption": "four"}, {"image_id": 2, "caption": "five"}]
    with mock.patch.object(sentences.log, "info") as info:
        assert read(table, file({"images": images, "annotations": notes})) == ["one", "five"]
    info.assert_called_once_with("Left out 3 sentences of val and test splits.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x" * (MAX_CAPTION_CHARACTERS + 1), "no sentences.*more than 10,000 characters"),
        ("text,split\nA dog,test\n", "no sentences outside val and test"),
        ("n,Satz\n1,Ein Hund\n", "(?s)`caption_column`.*'n'.*'Satz'"),
        ("Bild,Satz\na.jpg,Ein Hund\n", "(?s)`caption_column`.*'Bild'.*'Satz'"),
        ("café".encode("cp1252"), "`encoding="),
        ("image\na.jpg\nb.jpg\n", "file names of photos"),
    ],
    ids=range(6),
)
def test_refusals(file, content, message):
    with pytest.raises(DgcnError, match=message):
        read(file(content, "a.csv"))


def test_a_flag_names_the_column(file):
    assert read(file("n,Satz\n1,Ein Hund\n"), caption_column="satz") == ["Ein Hund"]
