import csv
import signal

import numpy as np
import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import DgcnError
from dgcn_jax.auditing import reviewers
from dgcn_jax.data.store import Dataset
from dgcn_jax.readers.captions.reading import read_captions
from dgcn_jax.training.phase import Phase
from dgcn_jax.training.screening import panel as judges
from tests.auditing.subjects import SUBJECTS, write_subjects
from tests.smolvlm_fixtures import SENTENCES

WRONG = [5, 31, 62, 88, 104]
TINY = {"width": 16, "embedding": 16, "feedforward": 16, "heads": 2, "decoder_layers": 1}


def read(path):
    with path.open(encoding="utf-8-sig", newline="") as table:
        return list(csv.DictReader(table))


@pytest.fixture
def tiny_reviewers(monkeypatch):
    fields = {f"model.{name}": value for name, value in TINY.items()}
    monkeypatch.setattr(reviewers, "SHARED", reviewers.SHARED | fields)


@pytest.mark.slow
@pytest.mark.usefixtures("tiny_reviewers")
def test_a_stopped_audit_resumes_and_puts_the_wrong_pairs_first(tmp_path, monkeypatch):
    data, output = write_subjects(tmp_path / "data", WRONG).folder, tmp_path / "audit.csv"
    steps, step = [], Phase.step

    def watched(phase, state, batch, number):
        steps.append(number)
        if number == 20:
            signal.raise_signal(signal.SIGTERM)
        return step(phase, state, batch, number)

    monkeypatch.setattr(Phase, "step", watched)
    with pytest.raises(KeyboardInterrupt):
        dgcn_jax.audit(data, output)
    assert not output.exists()
    rows = dgcn_jax.audit(data, output)
    assert steps == list(range(len(steps)))
    assert not list(tmp_path.glob(".audit.csv*"))

    assert [{name: str(x) for name, x in row.items()} for row in rows] == read(output)
    assert sorted(int(row["image"]) for row in rows) == list(range(110))
    assert sorted(int(row["image"]) for row in rows[:5]) == WRONG
    assert all(bool(row["suggestion"]) == (row["split"] == "train") for row in rows)
    assert {row["caption"] for row in rows} == {f"Это {subject}." for subject in SUBJECTS}

    output.write_bytes(edited := output.read_bytes().replace(b"yes", b"", 1))
    with pytest.raises(DgcnError, match="something else than what dgcn last wrote"):
        dgcn_jax.audit(data, output)
    assert output.read_bytes() == edited


@pytest.mark.parametrize(
    ("images", "name", "how", "cause"),
    [
        (19, "audit.csv", None, "20 or more training images"),
        (20, "audit.json", None, "must end in .csv"),
        (20, "audit.csv", "pretrained", "it keeps no photos"),
        (20, "audit.csv", "paper", "must be pretrained or small"),
    ],
)
def test_what_cannot_be_audited_is_refused(tmp_path, images, name, how, cause):
    data = write_subjects(tmp_path / "data", images=images).folder
    with pytest.raises(DgcnError, match=cause):
        dgcn_jax.audit(data, tmp_path / name, reviewers=how)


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


def test_siglip_holds_it_against_a_caption_that_another_photo_fits_it_better(photos, monkeypatch):
    panel = judges.Panel(dataset := Dataset(photos))
    nodes = dataset.nodes(by_embedding=True)[0][panel.image]
    vectors = nodes.copy()
    vectors[3] = nodes[5]
    monkeypatch.setattr(judges, "sentence_vectors", lambda *_: vectors)
    logits = judges.SIGLIP_SCALE * nodes.astype(float) @ vectors[3].astype(float)
    expected = logits[3] - judges.RIVALRY * np.log(np.exp(np.delete(logits, 3)).sum())
    assert panel.by_siglip()[0, 3] == pytest.approx(expected, abs=1e-2)


@pytest.mark.slow
def test_adapters_on_one_base_review_a_few_photos(photos, tiny_smolvlm, tmp_path, dgcn):
    output = tmp_path / "audit.csv"
    flags = "--data", photos, "--output", output, "--reviewers=pretrained", "--base", tiny_smolvlm
    assert "Wrote all 24 pairs" in dgcn("audit", *flags).out
    rows = read(output)
    assert rows[0]["image"] == "0.jpg"
    assert any(row["suggestion"] for row in rows)
    again = read_captions([output])[0]
    assert {one.id: one.facts.people for one in again if one.facts} == {"2.jpg": ("Ann", "Bo")}
