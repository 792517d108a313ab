import shutil
from pathlib import Path

import pytest

from tests.tiny import SEED

NOTEBOOK = Path(__file__).parents[2] / "notebooks/quickstart.ipynb"
TINY = {
    "seed": SEED,
    "model.width": 8,
    "model.heads": 2,
    "model.encoder_layers": 0,
    "model.decoder_layers": 1,
    "train.epochs": 1,
    "train.shapes": 1,
    "curriculum.schedule": "none",
    "self_critical.epochs": 0,
    "log.meteor": False,
}


@pytest.mark.slow
def test_every_cell_that_needs_no_colab_runs(photo_run, tiny, tiny_smolvlm, tmp_path):
    nbformat = pytest.importorskip("nbformat")
    notebook, drive, names = nbformat.read(NOTEBOOK, 4), tmp_path / "drive", {}
    nbformat.validate(notebook)
    shutil.make_archive(drive / "photos", "zip", photo_run, "photos")
    (drive / "captions.csv").write_text(
        "image,caption\n" + "".join(f"{n}.png,photo {n % 3}\n" for n in range(24))
    )
    parameters = {
        "DRIVE": drive,
        "LOCAL": tmp_path,
        "BASE": tiny_smolvlm,
        "SCENE_SETTINGS": TINY | {"data.scenes": 40, "log.report": False},
        "PHOTO_SETTINGS": TINY,
        "EXTRACTOR": {
            "extractor": "resnet50",
            "weights": tiny["resnet50"],
            "input_size": 64,
            "grid": 2,
        },
    }
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        if cell.cell_type == "code" and "colab" not in tags:
            exec(cell.source.replace("%matplotlib inline", ""), names)
        if "parameters" in tags:
            assert parameters.keys() <= names.keys()
            names |= parameters
    assert "CIDEr" in names["results"]["val"]
    assert (drive / "run/report.html").exists()
