"""A family is one file and one row, and nothing else in the package knows it."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

import dgcn_jax
from dgcn_jax import Captioner, DgcnError
from dgcn_jax.pretrained.families import FAMILIES
from tests.pretrained.bigram_family import Bigram, save_bigram
from tests.tiny import SEED

CAPTIONS = {"green": "Green grass grows.", "white": "White snow falls."}


def test_a_new_family_captions_is_fine_tuned_exported_and_loaded(
    tiny, picture, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "photos").mkdir()
    for n, colour in enumerate([*CAPTIONS] * 8):
        photo = Image.blend(Image.new("RGB", (60, 40), colour), picture(60, 40, n), 0.2)
        photo.save(folder / f"{n}.jpg")
        (folder / f"{n}.txt").write_text(CAPTIONS[colour])
    photos = [folder / "0.jpg", folder / "1.jpg"]
    base = save_bigram(tmp_path / "bigram", list(CAPTIONS.values()))
    with pytest.raises(DgcnError, match="model_type 'bigram', not 'idefics3' or 'smolvlm'"):
        Captioner.load(base=base)

    monkeypatch.setitem(FAMILIES, "bigram", Bigram)
    before = Captioner.load(base=base).caption_all(photos)
    assert all(before) and before != list(CAPTIONS.values())

    data, run = tmp_path / "data", tmp_path / "run"
    dgcn_jax.prepare(folder, data, weights=tiny["siglip"], input_size=60, test_fraction=0)
    fields = {"base": base, "seed": SEED, "model.width": 8, "log.meteor": False}
    fields |= {"train.epochs": 20, "train.learning_rate": 0.03, "train.shapes": 1}
    dgcn_jax.train(data=data, workdir=run, overrides=fields)
    model = shutil.move(run / "model", tmp_path / "shared")
    assert json.loads((model / "model.json").read_text())["tokenizer"] == "bigram"
    assert Captioner.load(model).caption_all(photos) == list(CAPTIONS.values())


def test_only_its_folder_its_row_help_texts_and_upgrades_name_smolvlm():
    package = Path(dgcn_jax.__file__).parent
    allowed = "pretrained/smolvlm/", "pretrained/families.py", "storage/upgrade.py"
    allowed += "cli/model_flags.py", "api/captioner.py"  # The help for `base`.
    files = {file.relative_to(package).as_posix(): file for file in package.rglob("*.py")}
    naming = {name for name, file in files.items() if "smol" in file.read_text().lower()}
    assert "pretrained/families.py" in naming
    assert [name for name in naming if not name.startswith(allowed)] == []
