"""From COCO's addresses, served on loopback, to a trained model."""

import io
import itertools
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.tiny import TINY_FLAGS

RECIPE = """
import functools, importlib, sys
from data_prep import download, sources
from dgcn_jax.data import store

url, module = sys.argv[1:3]
sources.download = lambda _, target: download.download(f"{url}/{target.name}", target)
store.ShardWriter = functools.partial(store.ShardWriter, shard_images=1)
importlib.import_module(module).main(sys.argv[3:])
"""


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def publish(server, photos, ids):
    """Serves COCO's archives, with these ids in each part. Returns Karpathy's rows."""
    rows, photos = [], itertools.cycle(photos)
    for part, numbers in ids.items():
        names, files = {n: f"COCO_{part}_{n:012}.jpg" for n in numbers}, {}
        for number, name in names.items():
            files[f"{part}/{name}"], texts = next(photos)
            sentences = [{"raw": text, "tokens": text.split()} for text in texts]
            rows += [{"filepath": part, "filename": name, "cocoid": number, "sentences": sentences}]
        server.files[f"{part}.zip"] = zipped(files)
    return rows


@pytest.mark.slow
def test_from_the_photos_to_a_model_with_more_shards_than_open_files(
    server, real_data, tiny, tmp_path
):
    sample = json.loads((real_data / "coco/captions_sample.json").read_bytes())
    photos = [
        (
            (real_data / "coco/images" / image["file_name"]).read_bytes(),
            [note["caption"] for note in sample["annotations"] if note["image_id"] == image["id"]],
        )
        for image in sample["images"]
    ]
    ids = {"train2014": range(260), "val2014": range(260, 300)}
    splits = ["train"] * 260 + ["restval"] * 20 + ["val"] * 10 + ["test"] * 10
    rows = zip(publish(server, photos, ids), splits, strict=True)
    karpathy = {"dataset": "coco", "images": [row | {"split": split} for row, split in rows]}
    server.files["caption_datasets.zip"] = zipped({"dataset_coco.json": json.dumps(karpathy)})

    def run(*arguments):
        limited = ["bash", "-c", 'ulimit -n 256 && exec "$@"', "-", sys.executable, "-c", RECIPE]
        command, root = [*limited, server.url, *arguments], Path(__file__).parents[2]
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]

    raw, data, workdir = (tmp_path / name for name in ("raw", "data", "run"))
    extractor = "--extractor=resnet50", f"--weights={tiny['resnet50']}", "--input-size=64"
    run("data_prep.coco", f"--raw={raw}", f"--out={data}", *extractor, "--grid=2")
    assert len(list(data.glob("features/index-*"))) == 300
    fields = "train.epochs=1", "train.shapes=1", "curriculum.schedule=none", "log.report=False"
    fields += "self_critical.epochs=0", f"data.dir={data}"
    flags = "--config=dual_gcn", *TINY_FLAGS, *(f"--config.{field}" for field in fields)
    run("dgcn_jax.cli.app", "train", *flags, f"--workdir={workdir}")
    assert json.loads((workdir / "results.json").read_text())["how"]["images"]["test"] == 10
