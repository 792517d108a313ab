"""The layouts of public data sets and tools. Those in `cases/` hold our own words."""

from collections import Counter
from pathlib import Path

import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.options import SplitOptions
from dgcn_jax.photos.folders import Photos
from dgcn_jax.preparation.splits import assign_splits
from dgcn_jax.readers.captions.mentions import MAX_RECORD_PHOTOS
from dgcn_jax.readers.captions.reading import CaptionOptions, photos_beside, read_captions
from dgcn_jax.readers.captions.sentences import read_sentences
from dgcn_jax.records.record import Mark
from dgcn_jax.storage.files import write_csv

CASES = Path(__file__).with_name("cases")
KITE, BOATS = "A red kite over a field.", "Two boats, moored side by side."
PEARS, REPORT = "A bowl of pears.", "The frame is straight. No crack is seen."
ONE_EACH = {"p1.jpg": (KITE,), "p2.jpg": (BOATS,), "p3.jpg": (PEARS,)}
TWO_EACH = {
    "p1.jpg": (KITE, "A kite in the sky."),
    "p2.jpg": (BOATS, "Boats at a pier."),
    "p3.jpg": (PEARS, "Pears on a table."),
}
PAIRS = [("a.jpg", "A dog, wet."), ("b.jpg", 'A "cat".')]
EXPECTED = {name: (text,) for name, text in PAIRS}
RECORDS = [{"image": name, "caption": text} for name, text in PAIRS]
RESULTS = {
    "mapping.json": TWO_EACH,
    "wrapped.json": TWO_EACH,
    "chat.json": ONE_EACH,
    "by-split.json": dict.fromkeys(["p1.jpg", "p4.jpg", "p2.jpg", "p3.jpg"], (REPORT,)),
    "sidecars": {"p1": (KITE,), "p2": (BOATS,), "p3": (PEARS,)},
    "tagged-tokens.txt": {
        "p1.jpg": ("田野上空有一只红色的风筝。", "天上有风筝。"),
        "p2.jpg": ("两条船并排停着。",),
        "p3.jpg": ("一碗梨。",),
    },
    "name-tab-caption.txt": {
        "p1": ("A kite, red, above a field (arrow).",),
        "p2": (
            'Two boats, moored, with a sign, "No wake", behind a long, low, grey image of a pier.',
        ),
        "p3": ('A 12" bowl of pears.',),
    },
}


def each(record):
    return [record(name, text) for name, text in PAIRS]


def turn(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize("name", RESULTS)
def test_cases(captions_of, name):
    assert captions_of(CASES / name) == RESULTS[name]


@pytest.mark.parametrize(
    "document",
    [
        dict(PAIRS),
        PAIRS,
        each(lambda name, text: {name: text}),
        {name: {"caption": text, "tags": "x"} for name, text in PAIRS},
        {name: [{"image_id": name, "id": 5, "caption": text}] for name, text in PAIRS},
        {"version": 2, "info": {"year": "2020"}, "captions": dict(PAIRS)},
        {"name": "mine", "description": "Pets.", "dataset": {"items": RECORDS}},
        {"kinds": [{"id": 1, "name": "pet", "description": "Tame."}], "rows": RECORDS},
        {"images": RECORDS},
        {"data": each(lambda name, text: {"bild": name, "caption": text})},
        {"annotations": RECORDS},
        dict(enumerate(RECORDS)),
        dict(zip(("image", "caption"), zip(*PAIRS, strict=True), strict=True)),
        {key: {n: row[key] for n, row in enumerate(RECORDS)} for key in ("image", "caption")},
        each(lambda name, text: {"id": 0, "image_paths": [name], "report": text}),
        each(lambda name, text: {"image": {"path": name}, "captions": [{"text": text}]}),
        each(lambda name, text: {"file": name, "caption_id": 7, "blip_caption": text}),
        each(lambda n, t: {"image": n, "caption_str": t, "reference_strs": [t, "Another."]}),
        each(lambda n, t: {"images": [n], "messages": [turn("system", "x"), turn("assistant", t)]}),
        each(
            lambda name, text: {
                "id": 0,
                "messages": [
                    turn("user", [{"type": "image_url", "image_url": {"url": name}}]),
                    turn("assistant", [{"type": "text", "text": text}]),
                    turn("user", "Is it?"),
                    turn("assistant", "Yes."),
                ],
            }
        ),
    ],
)
def test_json_layouts(file, captions_of, document):
    assert captions_of(file(document)) == EXPECTED


def test_records_that_point_into_a_list_of_images_under_any_key(file):
    document = {
        "images": [{"id": 4, "file_name": "a.jpg"}],
        "notes": [{"image_id": 4, "text": "A dog."}],
    }
    (image,), _ = read_captions([file(document)])
    assert (image.id, image.file_name, image.captions) == (4, "a.jpg", ("A dog.",))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my dog.jpg#en-2#0 A dog, wet\n", {"my dog.jpg": ("A dog, wet",)}),
        ("a.jpg#zhc#0\tx\na.jpg#zhb#0\ty\n", {"a.jpg": ("x", "y")}),
        ("1000#zhb#0 一只狗\n1001#0 一只猫\n", {"1000": ("一只狗",), "1001": ("一只猫",)}),
        ("Scan#1 front.jpg,A dog\n", {"Scan#1 front.jpg": ("A dog",)}),
        ("a.jpg#0,Player#2 waits\n", {"a.jpg": ("Player#2 waits",)}),
        ("caption,id\nA\tdog,7\n", {"7": ("A dog",)}),
        ('{"id": 7, "text": "x", "boxes": [{"id": 1, "text": "y"}]}', {"7": ("x",)}),
        ("name,text\nLot#1 front,A dog\n", {"Lot#1 front": ("A dog",)}),
        ("```csv\nimage,caption\na.jpg,A dog\n```\n", {"a.jpg": ("A dog",)}),
        (
            '"p1";"A dog, wet, runs"\n"p2";"A cat"\n',
            {"p1": ("A dog, wet, runs",), "p2": ("A cat",)},
        ),
        ("A dog that runs\tp1\nA cat\tp2\n", {"p1": ("A dog that runs",), "p2": ("A cat",)}),
        ('p1\t"A 12"" pie"\t\n', {"p1": ('A 12" pie',)}),
        ("a.jpg A dog, wet\n", {"a.jpg": ("A dog, wet",)}),
        ('p1\t"Stop\np2\tCT, image, text\n', {"p1": ('"Stop',), "p2": ("CT, image, text",)}),
        ('p1\t "Stop"\np2\t"A 12"" pie"\n', {"p1": ('"Stop"',), "p2": ('A 12" pie',)}),
        ("a.jpg\tCT, image, text\n", {"a.jpg": ("CT, image, text",)}),
        ("a.jpg\tLike b.jpg, but, wet\n", {"a.jpg": ("Like b.jpg, but, wet",)}),
        ("Name,Report\nimage,caption\na.jpg,x\n", {"a.jpg": ("x",)}),
        ("Scans, all, of, 2020\nid,report\np1,x\n", {"p1": ("x",)}),
    ],
)
def test_text_layouts(file, captions_of, text, expected):
    assert captions_of(file(text)) == expected


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("ending", ["saved as dog.jpg, in 2020", "saved as dog.jpg", "dog.jpg"])
def test_a_quoted_caption_may_name_a_photo_on_its_second_line(file, captions_of, separator, ending):
    text = f'image{separator}caption\na.jpg{separator}"a dog\n{ending}"\nb.jpg{separator}a cat\n'
    assert captions_of(file(text)) == {"a.jpg": (f"a dog {ending}",), "b.jpg": ("a cat",)}


@pytest.mark.parametrize(
    "rows",
    [
        'a.jpg,"Stop\nmy cat.jpg,A 12"',
        'a.jpg,"Stop\nb.jpg, A 12"',
        'my dog.jpg, "Stop\nmy cat.jpg, A 12"',
    ],
)
def test_stray_quotes_still_swallow_no_rows(file, rows):
    with pytest.raises(DgcnError, match="line 2 is not valid CSV"):
        read_captions([file(f"image,caption\n{rows}\n")])


@pytest.mark.parametrize(
    ("document", "message", "flags"),
    [
        ({"old": RECORDS[:1], "new": RECORDS}, "'old', 'new'.*`records`", {"records": ("New",)}),
        (
            {"train": RECORDS[:1], "extra": RECORDS[1:]},
            "'train', 'extra'.*`records`",
            {"records": ("train", "extra")},
        ),
        (
            {"data": each(lambda name, text: {"bild": name, "maske": "m.png", "caption": text})},
            "'bild' or 'maske'.*`image_column`",
            {"image_column": "bild"},
        ),
        (
            {"data": each(lambda name, text: {"image": name, "satz": text})},
            "(?s)`caption_column`.*'image'.*'satz'",
            {"caption_column": "satz"},
        ),
        (
            {name: {"en": text, "fr": "Un chien."} for name, text in PAIRS},
            "(?s)`caption_column`.*'en'.*'fr'",
            {"caption_column": "en"},
        ),
        (
            each(lambda name, text: {"image": name, "caption": {"en": text, "fr": "Un chien."}}),
            "'caption.en' or 'caption.fr'.*`caption_column`",
            {"caption_column": "caption.en"},
        ),
        (
            [{"images": list(EXPECTED), "captions": [text for _, text in PAIRS]}],
            "2 photos and 2 captions.*`photo_lists=paired`",
            {"photo_lists": "paired"},
        ),
        (
            [{**record, "set": "kitchen"} for record in RECORDS],
            'kitchen.*`split_column=""`',
            {"split_column": ""},
        ),
    ],
)
def test_a_doubt_shows_what_was_found_and_its_flag_settles_it(
    file, captions_of, document, message, flags
):
    with pytest.raises(DgcnError, match=message):
        captions_of(file(document))
    assert captions_of(file(document), **flags) == EXPECTED


def test_keys_are_splits(file):
    images, _ = read_captions([CASES / "by-split.json"])
    assert [image.split for image in images] == ["train", "train", "val", "test"]
    document = {"Train": dict(PAIRS[:1]), "val2014": dict(PAIRS[1:]), "test": [{"image": "c.jpg"}]}
    assert [image.split for image in read_captions([file(document)])[0]] == ["train", "val"]
    with pytest.raises(DgcnError, match="'train' or 'val'"):
        read_captions([file({"train": ["a.jpg"], "val": ["b.jpg"]})])


@pytest.mark.parametrize("seed", range(3))
def test_photos_of_one_record_never_part(file, seed):
    # Each study has three photos, in two records that share one.
    pairs = [[f"{n}{a}.jpg", f"{n}{b}.jpg"] for n in range(10) for a, b in ("cb", "ab")]
    images, _ = read_captions([file([{"images": pair, "report": "x"} for pair in pairs])])
    drawn = assign_splits({i.id: i for i in images}, SplitOptions(seed=seed), [], [])
    assert len({(name[0], image.split) for name, image in drawn.items()}) == 10
    assert Counter(image.split for image in drawn.values()) == {"train": 27, "val": 3}


def test_the_photos_of_a_record_are_limited(file):
    record = {"images": [f"{n}.jpg" for n in range(MAX_RECORD_PHOTOS + 1)], "caption": "x"}
    with pytest.raises(DgcnError, match="more than 100 photos"):
        read_captions([file([record])])


def test_marked_captions_are_left_out_and_listed():
    images, skipped = read_captions([CASES / "flagged.json"])
    assert {image.file_name: image.captions for image in images} == ONE_EACH
    reasons = Counter(one.reason for one in skipped)
    assert reasons == {"caption marked as canned": 3, "caption marked as rejected": 3}


@pytest.mark.parametrize(
    "content",
    [
        "image,caption,Is Rejected\na.jpg,good,FALSE\na.jpg,bad,TRUE\n",
        "image,caption,canned\na.jpg,good,\na.jpg,bad,1\n",
        "image,caption,status\na.jpg,good,approved\na.jpg,bad,Rejected\n",
        {"a.jpg": [{"caption": "good"}, {"caption": "bad", "is_precanned": True}]},
        [{"image": "a.jpg", "captions": ["good", "bad"], "is_rejected": [False, True]}],
        {"images": [{"filename": "a.jpg", "sentences": ["good", {"raw": "bad", "rejected": 1}]}]},
    ],
)
def test_marks_in_any_layout(file, content):
    (image,), (skipped,) = read_captions([file(content)])
    assert image.captions == ("good",) and "marked as" in skipped.reason


def test_what_caption_writes_is_read_back(file, captions_of, tmp_path):
    pairs = {"-a.jpg": "=1+1 Dogs!", "'b.jpg": "'Tis a cat", "@c.jpg": "+ One, -two"}
    expected = {name: (text,) for name, text in pairs.items()}
    extra = {"confidence": 0.5, "finished": True, "unfamiliar": False}
    header = ["image", "caption", *extra, "alternative_1", "alternative_2"]
    write_csv(
        tmp_path / "a.csv", [header, *([*p, *extra.values(), "x", ""] for p in pairs.items())]
    )
    assert captions_of(file(b"\xef\xbb\xbf" + (tmp_path / "a.csv").read_bytes())) == expected
    for key in ("image", "image_id"):
        records = [{key: n, "caption": t, **extra, "alternatives": ["x"]} for n, t in pairs.items()]
        assert captions_of(file(records)) == expected
    assert captions_of(file({"a.jpg": "'=1"})) == {"a.jpg": ("'=1",)}


def test_a_models_caption_counts_only_where_no_person_wrote_one(file):
    rows = [("a.jpg", "ours"), ("b.jpg", "edited"), ("c.jpg", "ours"), ("c.jpg", "added")]
    text = "".join(f"{name},{caption},{Mark.of('ours')}\n" for name, caption in rows)
    images, _ = read_captions([path := file(f"image,caption,unchecked\n{text}")])
    found = [(*image.captions, image.unchecked) for image in images]
    assert found == [("ours", True), ("edited", False), ("added", False)]
    assert read_sentences([path], CaptionOptions()) == ["edited", "added"]


def test_sidecars_take_the_names_of_their_photos(file, tmp_path):
    photos = ["a.jpg", "a.png", "1.jpg", "001.jpg", "sub/b.c.HEIC"]
    texts = {"a.jpg.txt": "w", "a.txt": "x", "1.TXT": "y\r\n\r\nz\r\n", "sub/b.c.caption": "v"}
    expected = {"a.jpg": ("w",), "a.png": ("x",), "1.jpg": ("y", "z"), "sub/b.c.HEIC": ("v",)}
    for name, text in {**texts, ".dgcn-sidecars.jsonl": "{}", "._a.txt": "\0"}.items():
        file(text, f"texts/{name}")
    apart, _ = read_captions([tmp_path / "texts"], photos=Photos(dict.fromkeys(photos)))
    for name in photos:
        file("", f"texts/{name}")
    assert read_captions([tmp_path / "texts"]) == (apart, [])
    assert {image.id: image.captions for image in apart} == expected


def test_paragraphs_and_tags_in_a_sidecar_are_one_caption():
    images, (skipped,) = read_captions([CASES / "sidecar-paragraphs"])
    paragraphs = (
        "A brown dog sleeps on a porch. Its head rests on a blue mat, and the door behind it is "
        "open. **Lighting:** - late sun"
    )
    assert [image.captions for image in images] == [(paragraphs,), ("boat, pier, water, outdoors",)]
    assert skipped.reason == "sidecar that holds JSON"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("A dog sleeps on a porch, and the door\nbehind it is open.", 1),
        ("A dog sleeps. It is brown.\n\nThe door is open.", 1),
        ("A dog on a porch\n- late sun", 1),
        ("A dog sleeps.\n\nA brown dog lies on a porch.", 2),
        ("A dog on a porch\na brown dog that sleeps.", 2),
        ("1. A dog sleeps.\n2. A dog lies on a porch.", 2),
        ("a dog on a porch\nbrown dog asleep\nsleeping dog outside", 3),
    ],
)
def test_only_whole_captions_in_a_sidecar_are_taken_apart(file, captions_of, text, count):
    assert len(captions_of(file(text, "a.txt").parent)["a"]) == count


def test_two_kinds_of_sidecar_are_not_mixed(file, captions_of, tmp_path):
    file("dog, wet", "a.txt"), file("A wet dog.", "a.caption")
    with pytest.raises(DgcnError, match="`records=txt` or `records=caption`"):
        captions_of(tmp_path)
    assert captions_of(tmp_path, records=("caption",)) == {"a": ("A wet dog.",)}


def test_the_same_name_in_two_folders_of_sidecars_is_two_photos(file, tmp_path):
    for name in ("train/1.jpg", "train/1.txt", "test/1.jpg", "test/1.txt"):
        file(name, name)
    folders = [tmp_path / "train", tmp_path / "test"]
    images, _ = read_captions(folders, CaptionOptions())
    assert [(i.id, i.split) for i in images] == [("train/1.jpg", "train"), ("test/1.jpg", "test")]
    assert list(photos_beside(folders)) == [image.id for image in images]
