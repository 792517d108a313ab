import io
import subprocess
import sys
import tarfile
import urllib.parse
import zipfile

import pytest

from data_prep import coco, coco_sentences, flickr8k, flickr30k, sources
from data_prep.download import download

ADAPTIVE = [
    f"trainval/karpathy_{split}_resnet101_faster_rcnn_genome.tsv{part}"
    for split, part in [("test", ""), ("train", ".0"), ("train", ".1"), ("val", "")]
]
FIXED = "trainval_36/trainval_resnet101_faster_rcnn_genome_36.tsv"
ARCHIVES = {
    "Flickr8k_text.zip": ["Flickr8k.token.txt", "Flickr_8k.devImages.txt", "__MACOSX/._a"],
    "Flickr8k_Dataset.zip": ["Flicker8k_Dataset/1.jpg", "__MACOSX/Flicker8k_Dataset/._1.jpg"],
    "caption_datasets.zip": ["dataset_coco.json", "dataset_flickr30k.json"],
    "trainval_36.zip": [FIXED],
    "trainval.zip": ADAPTIVE,
    "annotations_trainval2017.zip": ["annotations/captions_val2017.json"],
    "train2014.zip": ["train2014/1.jpg"],
    "val2014.zip": ["val2014/2.jpg"],
}

UNSET = dict.fromkeys(["extractor", "weights", "grid", "input_size"])


@pytest.fixture(autouse=True)
def mirror(server, monkeypatch):
    """Every public address leads to the local server."""
    for name, members in ARCHIVES.items():
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for member in members:
                archive.writestr(member, "content")
        server.files[name] = content.getvalue()

    def local(url, target):
        download(server.url + urllib.parse.urlsplit(url).path, target)

    monkeypatch.setattr(sources, "download", local)


@pytest.fixture
def cook(tmp_path, monkeypatch, capsys):
    """Runs a recipe on tmp_path, and returns what it hands to `prepare`."""
    calls = []
    monkeypatch.setattr("dgcn_jax.prepare", lambda **inputs: calls.append(inputs) or "summary")

    def cook(recipe, *flags):
        recipe.main(["--raw", str(tmp_path), "--out", str(tmp_path / "data"), *flags])
        assert capsys.readouterr().out == "summary\n"
        assert calls[-1].pop("out") == tmp_path / "data"
        assert calls[-1].pop("facts") is False
        return calls[-1]

    return cook


def test_flickr8k_is_downloaded_once(cook, tmp_path, server):
    expected = {
        "captions": [tmp_path / "Flickr8k_text/Flickr8k.token.txt"],
        "images": tmp_path / "Flicker8k_Dataset",
        **UNSET,
    }
    assert cook(flickr8k) == cook(flickr8k) == expected
    assert (tmp_path / "Flickr8k_text/Flickr_8k.devImages.txt").exists()
    assert len(server.requests) == 2


def test_files_on_disk_are_used(cook, tmp_path, server):
    (tmp_path / "images").mkdir()
    for name in ("images/1.jpg", "Flickr8k.token.txt"):
        (tmp_path / name).touch()
    assert cook(flickr8k, "--extractor", "resnet50") == {
        "captions": [tmp_path / "Flickr8k.token.txt"],
        "images": tmp_path / "images",
        **UNSET,
        "extractor": "resnet50",
    }
    assert not server.requests


def test_a_killed_unpacking_is_not_taken_for_the_photos(cook, tmp_path):
    half = tmp_path / ".Flickr8k_Dataset.zip.partial/Flicker8k_Dataset"
    half.mkdir(parents=True)
    (half / "1.jpg").touch()
    assert cook(flickr8k)["images"] == tmp_path / "Flicker8k_Dataset"
    assert not half.exists()


def test_flickr30k_says_what_to_request(cook, tmp_path, server):
    with pytest.raises(SystemExit, match="Request the photos at https"):
        cook(flickr30k)
    assert not server.requests
    with tarfile.open(tmp_path / "flickr30k-images.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("flickr30k-images/1.jpg"))
    inputs = cook(flickr30k)
    assert inputs["images"] == tmp_path / "flickr30k-images"
    assert inputs["captions"] == [tmp_path / "caption_datasets/dataset_flickr30k.json"]


def test_coco_is_prepared_from_its_own_photos(cook, tmp_path, server):
    with pytest.raises(SystemExit, match="no longer be downloaded.*--features"):
        cook(coco, "--source", "bottom-up")
    with pytest.raises(SystemExit, match="There is no absent.tsv"):
        cook(coco, "--features", "absent.tsv")
    assert not server.requests
    assert cook(coco)["images"] == tmp_path
    assert not any("trainval" in path for path, _ in server.requests)
    (tmp_path / "mine.tsv").touch()
    assert cook(coco, "--features", f"{tmp_path}/mine.tsv")["features"] == [tmp_path / "mine.tsv"]


def test_published_features_in_the_raw_folder_are_used(cook, tmp_path, server):
    for name in ("trainval_36.zip", "trainval.zip"):
        (tmp_path / name).write_bytes(server.files[name])
    captions = [tmp_path / "caption_datasets/dataset_coco.json"]
    assert cook(coco) == {"captions": captions, "features": [tmp_path / FIXED]}
    adaptive = cook(coco, "--source", "bottom-up-adaptive")
    assert adaptive["features"] == [tmp_path / name for name in ADAPTIVE]
    photos = cook(coco, "--extractor", "resnet50")
    assert photos == {
        "captions": captions,
        "images": tmp_path,
        **UNSET,
        "extractor": "resnet50",
    }
    assert (tmp_path / "train2014/1.jpg").exists() and (tmp_path / "val2014/2.jpg").exists()
    with pytest.raises(SystemExit, match="are for --source photos"):
        cook(coco, "--source", "bottom-up", "--extractor", "resnet50")


def test_a_recipe_runs_as_a_file_from_anywhere(tmp_path):
    usage = subprocess.check_output([sys.executable, coco.__file__, "--help"], cwd=tmp_path)
    assert b"--raw DIR" in usage


def test_a_recipe_writes_a_data_set_with_the_official_splits(tmp_path, tiny, picture):
    from dgcn_jax.data.store import Dataset

    (tmp_path / "images").mkdir()
    for n in range(3):
        picture(40, 30, n).save(tmp_path / f"images/{n}.jpg")
    (tmp_path / "Flickr8k.token.txt").write_text("".join(f"{n}.jpg#0\ta dog\n" for n in range(3)))
    (tmp_path / "Flickr_8k.trainImages.txt").write_text("0.jpg\n2.jpg\n")
    (tmp_path / "Flickr_8k.devImages.txt").write_text("1.jpg\n")
    extractor = (
        "--extractor=resnet50",
        f"--weights={tiny['resnet50']}",
        "--grid=2",
        "--input-size=64",
    )
    flickr8k.main([f"--raw={tmp_path}", f"--out={tmp_path / 'data'}", *extractor])
    dataset = Dataset(tmp_path / "data")
    assert [example.split for example in dataset.examples] == ["train", "val", "train"]
    assert dataset.max_regions == 4


def test_cocos_captions_are_fetched_as_sentences(tmp_path, capsys):
    coco_sentences.main(["--raw", str(tmp_path)])
    assert capsys.readouterr().out == f"{tmp_path}/annotations/captions_val2017.json\n"
