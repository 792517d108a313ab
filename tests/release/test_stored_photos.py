"""What a release made of photos and sentences: a data set with embeddings, a bank and models.

For a new format version, add an archive: `python -m tests.release.test_stored_photos VERSION`.
"""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from PIL import Image

from dgcn_jax.cli.app import main
from dgcn_jax.data.store import Dataset
from tests.extractor_fixtures import make_picture, save_checkpoint
from tests.release.archives import archives, enter, pack
from tests.smolvlm_fixtures import save_smolvlm
from tests.tiny import SIZE_FLAGS

SENTENCES = [f"A w{n % 7} by the w{n // 7}." for n in range(40)]
MODELS = {"bank": 2, "model": 2, "adapters": 3}
"""With the first version that has each."""


def caption(model, output):
    search = [] if model == "bank" else ["--beam=2"]  # Rounding could change a sample.
    search += ["--base=smolvlm"] * (model == "adapters")
    main(
        ["caption", f"--model={model}", "photos", "--weights=siglip", f"--output={output}", *search]
    )


def store(version):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        save_checkpoint(Path("siglip"), "siglip")
        Path("photos").mkdir()
        for n in range(20):
            make_picture(60, 40, n).save(f"photos/{n}.png")
        rows = (f"{n}.png,The w{n % 3} and Zed." for n in range(20))
        Path("c.csv").write_text("\n".join(["image,caption", *rows]))
        Path("s.txt").write_text("\n".join(SENTENCES))
        flags = "--sentences=s.txt", "--weights=siglip", "--input-size=60"
        main(["bank", "--out=bank", *flags])
        flags += ("--test-fraction=0.1",)
        main(["prepare", "--captions=c.csv", "--images=photos", "--out=data", *flags])
        main(["train", "--config=dual_gcn:small", *SIZE_FLAGS, "--data=data", "--workdir=run"])
        shutil.move("run/model", "model")
        save_smolvlm(Path("smolvlm"), ["The w0 w1 w2 and Zed."])
        fields = "base=smolvlm", "rivals=False", "model.width=16", "train.learning_rate=0.02"
        flags = [f"--config.{field}" for field in fields]
        main(["train", "--config=dual_gcn:pretrained", *flags, "--data=data", "--workdir=adapted"])
        shutil.move("adapted/model", "adapters")
        for model in MODELS:
            caption(model, f"{model}.jsonl")
        for spare in ("run", "adapted", "cache"):
            shutil.rmtree(spare)
        pack("photos", version)


@pytest.fixture(params=archives("photos"), ids=lambda path: path.name)
def unpacked(request, tmp_path, monkeypatch):
    return enter(request.param, tmp_path, monkeypatch)


def test_a_data_set_holds_its_embeddings_and_sentences(unpacked):
    dataset = Dataset(Path("data"))
    assert [len(dataset.split(name)) for name in ("train", "val", "test")] == [16, 2, 2]
    assert dataset.regions(7).embedding.shape == (16,)
    assert (dataset.sentences.texts, dataset.sentences.vectors.shape) == (SENTENCES, (40, 16))


def test_a_data_set_is_prepared_again_as_it_was_and_then_grows(dgcn, unpacked):
    before = Dataset(Path("data"))
    flags = "prepare", "--captions=c.csv", "--images=photos", "--out=data", "--sentences=s.txt"
    dgcn(*flags, "--weights=siglip")
    again = Dataset(Path("data"))
    assert (again.fingerprint, again.examples) == (before.fingerprint, before.examples)
    held = before.examples[before.split("val")[0]]
    with Image.open(f"photos/{held.key}") as photo:
        photo.resize((45, 30)).save("photos/small.jpg")
    Path("c.csv").write_text(Path("c.csv").read_text() + "\nsmall.jpg,The w1.")
    dgcn(*flags)
    grown = Dataset(Path("data"))
    assert (grown.examples[:-1], grown.examples[-1].split) == (before.examples, "val")


@pytest.mark.parametrize("model", MODELS)
def test_a_model_gives_its_captions(unpacked, model):
    if unpacked < MODELS[model]:
        pytest.skip("That release had no such models.")
    caption(model, "now.jsonl")
    now, then = (
        [json.loads(line)["caption"] for line in Path(name).read_text().splitlines()]
        for name in ("now.jsonl", f"{model}.jsonl")
    )
    then = [text if text in now else re.sub(r"\b([a-z]\w*) \1\b", r"\1", text) for text in then]
    # A stutter is taken out. Another processor's rounding of the features may flip a close choice.
    assert sum(a == b for a, b in zip(now, then, strict=True)) >= 18


if __name__ == "__main__":
    store(sys.argv[1])
