"""A collection grows and shrinks, and its images stay in their splits."""

import collections
import hashlib
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.options import SplitOptions
from dgcn_jax.preparation.splits import SplitHistory, assign_splits
from dgcn_jax.pretrained import extractor
from dgcn_jax.values import CaptionedImage, Regions

RELEASED = Path(__file__).parents[1] / "release/stored/format-1.tar.xz"
NAMES = [f"scene-{n:06d}" for n in range(120)]


@pytest.fixture(autouse=True)
def as_a_large_collection(monkeypatch):
    """It draws both splits."""
    monkeypatch.setattr("dgcn_jax.preparation.splits.SMALL_COLLECTION", 0)


def split(history, names, notes=None, named=None, groups=None, **options):
    images = {
        n: CaptionedImage(n, ("a",), split=(named or {}).get(n), groups=(groups or {}).get(n, ()))
        for n in names
    }
    notes = [] if notes is None else notes
    found = assign_splits(images, SplitOptions(**options), [], notes, history)
    return {name: image.split for name, image in found.items()}


def sizes(splits):
    counts = collections.Counter(splits.values())
    return counts["train"], counts["val"], counts["test"]


def moves(before, after):
    return collections.Counter((x, after[n]) for n, x in before.items() if after.get(n, x) != x)


def as_first_released(names, seed, val, test):
    ranked = sorted(names, key=lambda n: hashlib.sha256(ascii((seed, n)).encode()).digest())
    order = ["val"] * val + ["train"] * (len(names) - val - test) + ["test"] * test
    return dict(zip(ranked, order, strict=True))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(RELEASED) as archive:
        data = [member for member in archive if member.name.startswith("./data/")]
        archive.extractall(folder, data, filter="data")
    return folder / "data"


@pytest.mark.parametrize("is_released", [False, True])
@given(
    changes=st.lists(st.sets(st.sampled_from(NAMES), max_size=40), min_size=1, max_size=6),
    flags=st.fixed_dictionaries(
        {}, optional={"val_fraction": st.floats(0, 0.5), "seed": st.integers(0, 9)}
    ),
    repeats_flags=st.booleans(),
)
def test_no_image_ever_changes_its_split(released, is_released, changes, flags, repeats_flags):
    with tempfile.TemporaryDirectory() as scratch:
        folder, names = Path(scratch), set(NAMES[:60])
        if is_released:
            shutil.copytree(released, folder, dirs_exist_ok=True)
            ever, flags = {e.key: e.split for e in Dataset(released).examples}, {}
        else:
            ever = split(history := SplitHistory(), names, **flags)
            history.write(folder)
            (folder / "dataset.json").write_text("{}")
        for change in changes:
            names ^= change  # They leave, come, or come back.
            history, notes = SplitHistory.read(folder), []
            now = split(history, names, notes, **(flags if repeats_flags else {}))
            assert now.keys() == names
            assert not moves(ever, now) and "moved" not in str(notes)
            ever |= now
            history.write(folder)
            (folder / "dataset.json").write_text("{}")  # The released table is no longer current.


def test_a_first_split_and_a_new_seeds_are_as_first_released():
    history, notes = SplitHistory(), []
    first = split(history, NAMES[:30])
    assert first == as_first_released(NAMES[:30], 0, 3, 3)
    second = split(history, NAMES[:40], notes, seed=5, val_fraction=0.2)
    assert second == as_first_released(NAMES[:40], 5, 8, 4)
    assert f"{moves(first, second).total()} images moved" in str(notes)
    assert "will score too high" in str(notes)


def test_new_images_fill_the_shares_that_the_data_set_began_with():
    history, notes = SplitHistory(), []
    split(history, NAMES[:30], val_fraction=0.3, test_fraction=0)
    assert sizes(split(history, NAMES[:50], notes)) == (35, 15, 0)
    assert "30 images keep their split, and 20 are new." in notes


def test_another_fraction_moves_as_few_images_as_it_takes():
    history = SplitHistory()
    first = split(history, NAMES[:50])
    second = split(history, NAMES[:50], val_fraction=0.2)
    assert moves(first, second) == {("train", "val"): 5}
    third = split(history, NAMES[:50], val_fraction=0.1, test_fraction=0.2)
    assert moves(second, third) == {("val", "test"): 5}
    with pytest.raises(DgcnError, match="Give both"):
        split(history, NAMES[:50], val_fraction=0.9)


@pytest.mark.parametrize(
    ("flags", "stays"),
    [({}, True), ({"seed": 3, "val_fraction": 0.2}, True), ({"seed": 4}, False)],
)
def test_the_flags_of_a_released_data_set_are_told_from_its_splits(flags, stays):
    before = as_first_released(NAMES[:30], 3, 6, 3)
    after = split(SplitHistory(dict(before)), NAMES[:40], **flags)
    assert (sizes(after), not moves(before, after)) == ((28, 8, 4), stays)


def test_a_file_moves_the_images_that_it_names_and_a_drawn_split_stays():
    history, notes = SplitHistory(), []
    named = dict.fromkeys(NAMES[:40], "train") | dict.fromkeys(NAMES[:3], "test")
    first = split(history, NAMES[:30], named=named, val_fraction=0.2)
    moved = next(name for name in first if first[name] == "train")
    second = split(history, NAMES[:40], notes, named | {moved: "test", NAMES[0]: "train"})
    assert moves(first, second) == {("train", "test"): 1, ("test", "train"): 1}
    assert "2 images moved to another split: 1 from test to train, 1 from train to test." in notes
    assert sizes(second) == (30, 7, 3)
    assert split(history, NAMES[:40]) == second


def test_a_new_photo_joins_its_record_and_joined_records_go_to_training():
    history = SplitHistory()
    first = split(history, NAMES[:30])
    (a, b, _), (c, *_) = ([n for n in first if first[n] == s] for s in ("val", "train"))
    groups = dict.fromkeys([a, "x"], ("one",)) | dict.fromkeys([b, c, "y"], ("two",))
    second = split(history, [*first, "x", "y"], groups=groups)
    assert second == first | {"x": "val", "y": "train", b: "train"}


def test_unchecked_captions_and_their_photos_copies_are_never_held_out():
    history, skipped = SplitHistory(), []
    first = split(history, NAMES[:30])
    held = [name for name in first if first[name] != "train"]
    images = {n: CaptionedImage(n, ("a",), unchecked=n in held[1:]) for n in NAMES[:30]}
    contents = {name: n for n, name in enumerate(images)} | dict.fromkeys(held[:2], -1)
    found = assign_splits(images, SplitOptions(), [], [], history, contents)
    assert {image.split for image in found.values()} == {"train"}
    images = {s: CaptionedImage(s, ("a",), split=s, unchecked=True) for s in ("train", "val")}
    assert list(assign_splits(images, SplitOptions(), skipped, [])) == ["train"]
    assert [entry.item for entry in skipped] == ["val"]


@pytest.fixture
def prepare(dgcn, tmp_path, monkeypatch):
    """Prepares photos, given as each name's content, and returns each content's split."""

    class Lengths:
        def __init__(self, spec):
            pass

        def extract(self, photos, on_decoded):
            for key, path in photos:
                vector = np.array([path.stat().st_size, 1.0])
                yield key, Regions(vector[None], size=(8, 8), embedding=vector)

    monkeypatch.setattr(extractor, "Extractor", Lengths)
    monkeypatch.setattr("dgcn_jax.preparation.prepare.pinned", lambda spec: spec)
    monkeypatch.chdir(tmp_path)

    def run(photos, *flags):
        shutil.rmtree("photos", ignore_errors=True)
        Path("photos").mkdir()
        for name, content in photos.items():
            Path(f"photos/{name}.jpg").write_bytes(bytes(content + 1))
            Path(f"photos/{name}.txt").write_text(f"photo {content}")
        said = dgcn("prepare", "--captions=photos", "--out=data", "--no-photos", *flags)
        return {e.captions[0]: e.split for e in Dataset(Path("data")).examples}, said

    return run


def test_the_command_keeps_its_seed_and_follows_photos_that_return_or_are_renamed(prepare):
    first, _ = prepare({n: n for n in range(30)}, "--seed=3")
    prepare({0: 0})
    renumbered = {n + 8: n for n in range(30)} | {n: 30 + n for n in range(8)}
    second, said = prepare(renumbered)
    assert not moves(first, second) and "moved" not in said.out
    third, said = prepare(renumbered, "--seed=0")
    assert f"{moves(second, third).total()} images moved" in said.out


def test_a_photo_that_gets_its_old_name_back_stays_where_a_new_seed_put_it(prepare):
    first, _ = prepare({n: n for n in range(30)})
    prepare(renamed := {n + 100: n for n in range(30)})
    reseeded, _ = prepare(renamed, "--seed=5")
    back, _ = prepare({n: n for n in range(30)})
    assert moves(first, reseeded) and back == reseeded


@pytest.mark.parametrize(
    "lost", [["splits.json", "features/*record*"], ["tables/images-*"], ["splits.json"]]
)
def test_splits_outlast_damage(prepare, lost):
    first, _ = prepare({n: n for n in range(30)})
    for pattern in lost:
        next(Path("data").glob(pattern)).write_text("[]")
    second, said = prepare({n: n for n in range(38)})
    assert (sizes(second), moves(first, second)) == ((30, 4, 4), {})
    assert ("splits.json is damaged" in said.err) == ("splits.json" in lost)
