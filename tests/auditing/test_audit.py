import csv

import huggingface_hub
import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import DgcnError
from dgcn_jax.auditing.scorers import CONTRAST, SIGLIP_SCALE, PairScorers
from dgcn_jax.data.store import Dataset
from dgcn_jax.features.sentences import sentence_vectors
from dgcn_jax.photos.folders import Photos
from dgcn_jax.preparation.captioned import SplitOptions, read_with_splits
from dgcn_jax.pretrained.weights import checkpoint_of
from dgcn_jax.readers.captions.reading import CaptionOptions, read_captions
from tests.auditing.subjects import SUBJECTS, write_subjects
from tests.smolvlm_fixtures import SENTENCES

WRONG = [5, 31, 62, 88, 104]


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as table:
        return list(csv.DictReader(table))


def test_the_wrong_pairs_come_first_with_any_features_and_in_any_language(tmp_path):
    data, output = write_subjects(tmp_path / "data", WRONG).folder, tmp_path / "audit.csv"
    rows = dgcn_jax.audit(data, output)
    assert [{name: str(x) for name, x in row.items()} for row in rows] == read(output)
    assert sorted(int(row["image"]) for row in rows) == list(range(110))
    assert sorted(int(row["image"]) for row in rows[:5]) == WRONG
    assert not any(row["suggestion"] for row in rows)  # It keeps no photos.
    assert {row["caption"] for row in rows} == {f"Это {subject}." for subject in SUBJECTS}

    output.write_bytes(edited := output.read_bytes().replace(b"yes", b"", 1))
    with pytest.raises(DgcnError, match="something else than what dgcn last wrote"):
        dgcn_jax.audit(data, output)
    assert output.read_bytes() == edited


def test_a_models_captions_are_still_unchecked_in_the_audit(tmp_path):
    data = write_subjects(tmp_path / "data", images=20, held_out=0, unchecked=[3, 7]).folder
    dgcn_jax.audit(data, output := tmp_path / "audit.csv")
    kept, skipped = read_with_splits([output], CaptionOptions(), SplitOptions(), Photos(), [])
    assert len(kept) == 18 and sorted(one.item for one in skipped) == ["003", "007"]


@pytest.mark.parametrize(
    ("images", "name", "cause"),
    [
        (19, "audit.csv", "20 or more training images"),
        (20, "audit.json", "must end in .csv"),
    ],
)
def test_what_cannot_be_audited_is_refused(tmp_path, images, name, cause):
    data = write_subjects(tmp_path / "data", images=images).folder
    with pytest.raises(DgcnError, match=cause):
        dgcn_jax.audit(data, tmp_path / name)


@pytest.fixture(scope="module")
def photos(tiny, picture, tmp_path_factory):
    """A data set of two colours, in which the first photo has the other colour's caption."""
    folder, rows = tmp_path_factory.mktemp("colours"), ["image,caption,people"]
    for n, colour in enumerate(["green", "white"] * 12):
        photo = Image.blend(Image.new("RGB", (90, 60), colour), picture(90, 60, n), 0.2)
        photo.save(folder / f"{n}.jpg")
        rows.append(f"{n}.jpg,{SENTENCES[n % 2 or n == 0]},{'Ann; Bo' * (n == 2)}")
    (folder / "captions.csv").write_text("\n".join(rows))
    how = {"weights": tiny["siglip"], "input_size": 60, "val_fraction": 0.1, "test_fraction": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        data = tmp_path_factory.mktemp("data")
        dgcn_jax.prepare(folder / "captions.csv", data, images=folder, **how)
        yield data


def test_siglip_holds_it_against_a_caption_that_other_photos_fit_it(photos):
    scorers = PairScorers(dataset := Dataset(photos))
    nodes = dataset.nodes(by_embedding=True)[0][scorers.image]
    (vector,) = sentence_vectors(checkpoint_of(dataset.source.extractor), scorers.captions[3:4])
    logits = SIGLIP_SCALE * nodes.astype(float) @ vector.astype(float)
    expected = logits[3] - CONTRAST * np.log(np.exp(np.delete(logits, 3)).sum())
    assert scorers.by_siglip()[0, 3] == pytest.approx(expected, abs=1e-2)


def test_offline_the_pairs_are_still_ranked(photos, tmp_path, dgcn, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    flags = "audit", "--data", photos, "--output", tmp_path / "audit.csv"
    assert "is not a folder" in dgcn(*flags, "--base", tmp_path / "absent", fails=True).err
    assert "Going on without suggestions" in dgcn(*flags).err
    assert read(tmp_path / "audit.csv")[0]["image"] == "0.jpg"


def test_the_worst_training_rows_get_the_pretrained_models_caption(
    photos, tiny_smolvlm, tmp_path, dgcn
):
    output = tmp_path / "audit.csv"
    flags = "--data", photos, "--output", output, "--base", tiny_smolvlm
    assert "Wrote all 24 pairs" in dgcn("audit", *flags).out
    rows = read(output)
    assert rows[0]["image"] == "0.jpg"
    worst = [row for row in rows if row["split"] == "train"][:3]
    assert [row for row in rows if row["suggestion"]] == worst
    captioner = dgcn_jax.Captioner.load(base=tiny_smolvlm)
    assert rows[0]["suggestion"] == captioner.caption(Dataset(photos).photo(0))
    again = read_captions([output])[0]
    assert {one.id: one.facts.people for one in again if one.facts} == {"2.jpg": ("Ann", "Bo")}
