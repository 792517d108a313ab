import argparse
import csv
import gzip
import json
import re
from pathlib import Path

import pytest

import dgcn_jax
from dgcn_jax.cli import score
from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.readers.captions.merging import MAX_CAPTION_CHARACTERS
from dgcn_jax.runtime.messages import show_messages

REFERENCES = {
    42: ["A dog runs on the grass.", "The brown dog is running."],
    7: ["A cat sleeps in a café."],
    9: ["Two birds fly over the sea.", "Birds in the sky."],
}
CAPTIONS = {42: "a dog runs on sand", 7: "a cat in a café", 9: "two birds in the sea"}
EXPECTED = Scorer(list(REFERENCES.values())).score(list(CAPTIONS.values()))
PAIRS = [(image, caption) for image, group in REFERENCES.items() for caption in group]
FORMATS = {
    "coco.json": json.dumps(
        {
            "images": [{"id": image, "file_name": f"val/p{image}.jpg"} for image in REFERENCES],
            "annotations": [{"image_id": image, "caption": text} for image, text in PAIRS],
        }
    ),
    "karpathy.json": json.dumps(
        {
            "images": [
                {
                    "filename": f"p{image}.jpg",
                    "imgid": row,
                    "sentences": [{"raw": t} for t in group],
                }
                for row, (image, group) in enumerate(REFERENCES.items())
            ]
        }
    ),
    "token.txt": "".join(f"p{image}.jpg#{n}\t{text}\n" for n, (image, text) in enumerate(PAIRS)),
    "table.csv": "image,caption\n" + "".join(f"p{image}.jpg,{text}\n" for image, text in PAIRS),
}


def results(name=lambda image: image, captions=CAPTIONS):
    return [{"image_id": name(image), "caption": text} for image, text in captions.items()]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on these results, and returns its standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    for name, text in FORMATS.items():
        (tmp_path / name).write_text(text, encoding="utf-8")

    def call(entries, *flags, references="coco.json"):
        content = entries if isinstance(entries, bytes) else json.dumps(entries).encode()
        (tmp_path / "results.json").write_bytes(content)
        parser = argparse.ArgumentParser()
        score.add_arguments(parser)
        common = ["--references", references, "--results", "results.json", "--meteor", "none"]
        show_messages()
        score.run(parser.parse_args([*common, *flags]))
        return capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("references", "name"),
    [
        *((references, "p{}.jpg".format) for references in FORMATS),
        ("coco.json", int),
        ("coco.json", str),
        ("coco.json", float),
        ("coco.json", "val\\p{}.jpg".format),
        ("karpathy.json", list(REFERENCES).index),
        ("token.txt", "p{}".format),
    ],
)
def test_every_format_and_spelling_of_an_id_gives_the_same_scores(run, references, name):
    out, err = run(results(name)[::-1], "--json", references=references)

    assert json.loads(out) == pytest.approx(EXPECTED.corpus)
    assert err == ""


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (results() + results(lambda image: image + 100), "no reference for 3 of the 6.*'142'.*42"),
        (results() + results(str)[:2], "more than one caption for 2 of its 3 images, such as 42"),
        ([], "is empty"),
        ({"42": ["a dog", "a cat"]}, "more than one caption for 1 of its 1 images"),
        (["a dog"], r"\[0\] must be an object"),
        ([*results(), {"caption": "a dog"}], r"row without an image name: results.json \[3\]"),
        ([{"n": 42, "caption": "a dog"}], r"`results_image_column`.*\n  'n': '42'"),
        (results(captions={42: "a " * MAX_CAPTION_CHARACTERS}), "more than 10,000 characters"),
        ([{"image_id": 42, "caption": None}], "`caption` must be text"),
        ([{"image_id": True, "caption": "a dog"}], "must be a file name or an id"),
        (b'[{"image_id": 42, "capt', "not valid JSON"),
        (json.dumps(results()).encode("utf-16"), "`results_encoding=utf-16`"),
    ],
)
def test_bad_results_are_named(run, entries, message):
    with pytest.raises(DgcnError, match=message):
        run(entries)


def test_results_have_an_encoding_of_their_own(run):
    content = json.dumps(results(), ensure_ascii=False).encode("cp1252")

    out, _ = run(content, "--json", "--results-encoding", "cp1252")

    assert json.loads(out) == pytest.approx(EXPECTED.corpus)


def test_a_file_name_in_two_folders_is_not_guessed(run, tmp_path):
    (tmp_path / "two.csv").write_text("image,caption\na/1.jpg,a dog\nb/1.jpg,a cat\n")

    with pytest.raises(DgcnError, match="fits both 'a/1.jpg' and 'b/1.jpg'"):
        run([{"image_id": "1.jpg", "caption": "a dog"}], references="two.csv")


def test_a_subset_and_an_empty_caption_are_scored_with_notes(run):
    out, err = run(results(captions={42: CAPTIONS[42], 9: ""}), "--json")

    expected = Scorer([REFERENCES[42], REFERENCES[9]]).score([CAPTIONS[42], ""])
    assert json.loads(out) == pytest.approx(expected.corpus)
    assert "2 of the 3 images" in err and "score zero: 1" in err


def test_a_single_image_warns_unless_frequencies_are_given(run):
    out, err = run(results()[:1], "--json")
    assert json.loads(out)["CIDEr"] == 0
    assert re.search("degenerate.*frequencies.from", err)

    out, err = run(results()[:1], "--json", "--frequencies-from", "token.txt")
    assert json.loads(out)["CIDEr"] == pytest.approx(EXPECTED.per_image["CIDEr"][0])
    assert "degenerate" not in err


def test_intervals_and_comparison(run, tmp_path, monkeypatch):
    worse = dict.fromkeys(CAPTIONS, "nothing")
    (tmp_path / "worse.json").write_text(json.dumps(results(captions=worse)[::-1]))
    flags = ["--intervals", "--compare", "worse.json"]

    flat = json.loads(run(results(), "--json", *flags).out)
    few = run(results(), *flags).out
    monkeypatch.setattr("dgcn_jax.metrics.scores.LEAST_FOR_INTERVALS", len(CAPTIONS))
    text = run(results(), *flags).out

    assert "95%" not in few and "p =" not in few and "mostly noise" in few
    assert flat["CIDEr-low"] < flat["CIDEr"] < flat["CIDEr-high"]
    assert flat["CIDEr-difference"] == pytest.approx(flat["CIDEr"])
    assert flat["CIDEr-difference-low"] > 0 and flat["CIDEr-p"] < 0.05
    assert f"{flat['CIDEr']:.2f}   95% interval {flat['CIDEr-low']:.2f} to" in text
    assert "results.json minus worse.json" in text and f"+{flat['CIDEr']:.2f}" in text
    with pytest.raises(DgcnError, match="0 are only in results.json and 1 only in worse.json"):
        run(results()[:2], *flags)


def test_per_image_table_keeps_captions_as_text(run, tmp_path):
    run(results(captions=CAPTIONS | {7: "\t=1+1", 9: 'birds,\r"two"'}), "--per-image", "each.csv")

    with (tmp_path / "each.csv").open(encoding="utf-8", newline="") as table:
        rows = list(csv.DictReader(table))
    assert [(row["image_id"], row["caption"]) for row in rows] == [
        ("42", CAPTIONS[42]),
        ("7", "'=1+1"),
        ("9", 'birds, "two"'),
    ]
    assert float(rows[0]["CIDEr"]) == pytest.approx(EXPECTED.per_image["CIDEr"][0], abs=1e-4)


def test_per_image_follows_its_suffix_and_replaces_only_what_it_wrote(run, tmp_path):
    file = tmp_path / "each.jsonl"
    for entries in (results()[:2], results()):
        run(entries, "--per-image", "each.jsonl")
    assert [json.loads(line)["image_id"] for line in file.read_text().splitlines()] == [*CAPTIONS]
    file.write_text(corrected := file.read_text().replace("sand", "grass"))
    with pytest.raises(DgcnError, match="something else"):
        run(results(), "--per-image", "each.jsonl")
    assert file.read_text() == corrected


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--per-image", "./coco.json"], "would overwrite"),
        (["--per-image", "."], "is a folder"),
        (["--per-image", "each.xlsx"], "ends in .csv or .jsonl"),
        (["--per-image", "table.csv"], "holds something else"),
        (["--per-image", "coco.json/each.csv"], "cannot be written"),
        (["--meteor-timeout", "0"], "above 0"),
    ],
)
def test_bad_flags_are_named(run, flags, message):
    with pytest.raises(DgcnError, match=message):
        run(results(), *flags)


def test_a_hanging_java_costs_only_the_official_meteor(run, fake_java, wordnet):
    fake_java("exec sleep 600")

    out, err = run(results(), "--json", "--meteor", "both", "--meteor-timeout", "0.2")
    assert list(json.loads(out)) == [*EXPECTED.corpus, "METEOR-nltk"]
    assert "METEOR is left out" in err and "after 0.2 s" in err

    assert run(results(), "--json", "--meteor", "nltk") == (out, "")


@pytest.mark.parametrize(
    ("entries", "flags"),
    [
        (CAPTIONS, ()),
        ({image: [{"caption": text}] for image, text in CAPTIONS.items()}, ()),
        ({"annotations": results()}, ()),
        ([{**one, "image": "x.jpg", "split": "x", "rejected": True} for one in results()], ()),
        (gzip.compress("\n".join(map(json.dumps, results())).encode(), mtime=0), ()),
        ("".join(f"p{image}.jpg\t{text}\n" for image, text in CAPTIONS.items()).encode(), ()),
        (
            {"a": [{"n": n, "said": text} for n, text in CAPTIONS.items()], "b": results()[:1]},
            ("--results-records=a", "--results-image-column=n", "--results-caption-column=said"),
        ),
    ],
)
def test_results_may_have_any_layout(run, entries, flags):
    assert json.loads(run(entries, "--json", *flags).out) == pytest.approx(EXPECTED.corpus)


@pytest.mark.parametrize("references", ["mapping.json", "sidecars"])
def test_a_mapping_is_scored_without_meteor(dgcn, references):
    cases = Path(__file__).parents[1] / "readers/cases"
    files = "--references", cases / references, "--results", cases / "mapping-results.json"
    scores = json.loads(dgcn("score", *files, "--json", "--meteor=none").out)
    assert list(scores) == list(EXPECTED.corpus)
    assert scores["BLEU-1"] == pytest.approx(100)


def test_the_function_has_the_same_limit_on_a_caption():
    long = "a " * MAX_CAPTION_CHARACTERS
    for captions, references in (([long], [["a"]]), (["a"], [["a", long]])):
        with pytest.raises(DgcnError, match="more than 10,000 characters"):
            dgcn_jax.score(captions, references)
