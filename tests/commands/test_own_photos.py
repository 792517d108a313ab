import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from tests.tiny import TINY_FLAGS

CAPTIONS = {"red": "un été très chaud", "green": "हरी घास पर कुत्ता", "blue": "蓝色的天空"}


@pytest.mark.slow
def test_twenty_photos_in_three_languages_become_a_portable_model(dgcn, tiny, picture, tmp_path):
    photos, rows = tmp_path / "my photos", ["image,caption"]
    photos.mkdir()
    for n in range(20):
        colour = list(CAPTIONS)[n % 3]
        photo = Image.blend(Image.new("RGB", (60, 40), colour), picture(60, 40, n), 0.05)
        photo.save(photos / f"{colour} é{n}.jpg")
        rows += [f"{colour} é{n}.jpg,{CAPTIONS[colour]}"] * (1 + n % 7)
    (tmp_path / "captions.csv").write_text("\n".join(rows), encoding="utf-8")

    def in_c_locale(*argv):
        environment = os.environ | {"LANG": "C", "LC_ALL": "C"}
        command = [sys.executable, "-m", "dgcn_jax", *argv]
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert run.returncode == 0, run.stderr.decode()
        return run.stdout.decode() + run.stderr.decode()

    source = "--extractor=resnet50", f"--weights={tiny['resnet50']}", "--input-size=64", "--grid=2"
    source += ("--test-fraction=0.1",)
    printed = in_c_locale(
        "prepare", "--captions=captions.csv", "--images=my photos", "--out=data", *source
    )
    assert "seeded split" in printed
    quick = (
        "--config.train.learning_rate=0.02",
        "--config.model.dropout=0",
        "--config.self_critical.epochs=0",
    )
    printed = in_c_locale(
        "train", "--config=dual_gcn:small", "--config.data.dir=data", *TINY_FLAGS, *quick
    )
    assert "Lowered config.train.batch_images" in printed

    workdir, model = tmp_path / "runs/dual_gcn-small", tmp_path / "elsewhere"
    scored = json.loads((workdir / "captions-test.json").read_bytes())
    shutil.move(workdir / "model", model)
    shutil.rmtree(workdir)
    shutil.rmtree(tmp_path / "data")
    (photos / "empty.jpg").touch()
    finished = dgcn("caption", "--model", model, photos, "--json")
    results = [{key: r[key] for key in scored[0]} for r in json.loads(finished.out)]
    assert "empty.jpg" in finished.err
    assert len(results) == 20
    assert all(result in results for result in scored)
    right = [r for r in results if r["caption"] == CAPTIONS[r["image_id"].split()[0]]]
    assert {result["caption"] for result in right} == set(CAPTIONS.values())
    name, caption, _ = right[0].values()
    assert f"{name}\t{caption}\n" in in_c_locale(
        "caption", "--model=elsewhere", f"my photos/{name}"
    )
