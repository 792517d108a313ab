"""Captions COCO's val2014 and test2014, and writes the zip that its test server takes.

Other flags, such as --beam, go to `dgcn caption`. What --raw lacks is downloaded.
"""

import argparse
import json
import re
import shutil
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from data_prep.command import short_errors
from data_prep.sources import coco_annotations, coco_photos
from dgcn_jax.cli import app, caption
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import read_json, replacing, user_path

IMAGE_LISTS = {
    "val": coco_annotations("captions_val2014.json", "annotations_trainval2014.zip"),
    "test": coco_annotations("image_info_test2014.json", "image_info_test2014.zip"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--model", required=True, action="append", help="a run's model/; repeat for an ensemble")
    add("--raw", type=user_path, required=True, metavar="DIR", help="where COCO's files go")
    add("--name", default="dgcn", help="the method's name in the files (default: dgcn)")
    add("--out", type=user_path, default="results.zip", help="(default: results.zip)")
    for split in IMAGE_LISTS:
        add(f"--{split}-features", nargs="+", metavar="PATH", help="in place of the photos")
    return parser


def _check(flags: argparse.Namespace, others: Sequence[str]) -> None:
    """Before gigabytes are downloaded."""
    if not re.fullmatch(r"[A-Za-z0-9.-]+", flags.name):
        raise DgcnError("--name may hold only letters, digits, dots and hyphens.")
    if flags.out.suffix != ".zip" or flags.out.is_dir():
        raise DgcnError(f"--out must be a file that ends in .zip, and {flags.out} is not.")
    parser = argparse.ArgumentParser("dgcn caption", allow_abbrev=False)
    caption.add_arguments(parser)
    given = parser.parse_args(others)
    if given.photos or given.features or given.ids or given.output or given.json:
        raise DgcnError("This command names the images and the results itself. Leave those out.")


def _progress_folder(flags: argparse.Namespace, others: Sequence[str]) -> Path:
    """Named by all that decides the captions, so that a rerun takes up only its own."""
    from dgcn_jax.saved.locations import model_location
    from dgcn_jax.storage.cloud import peek

    headers = []
    for model in flags.model:
        if not (header := peek(model_location(model), "model.json")):
            raise DgcnError(f"{model} has no model.json. Give a run's model folder as --model.")
        headers.append(header)
    settings = json.dumps([others, flags.val_features, flags.test_features]).encode()
    return flags.out.with_name(f".{flags.out.name}-{digest(settings, *headers)[:16]}")


def _write_zip(out: Path, name: str, folder: Path) -> None:
    with replacing(out) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        for split in IMAGE_LISTS:
            rows = read_json(folder / f"{split}.json")
            results = [{key: row[key] for key in ("image_id", "caption")} for row in rows]
            archive.writestr(f"captions_{split}2014_{name}_results.json", json.dumps(results))


def main(argv: Sequence[str] | None = None) -> None:
    flags, others = _parser().parse_known_args(argv)
    others += [f"--model={model}" for model in flags.model]
    with short_errors():
        _check(flags, others)
        folder = _progress_folder(flags, others)
        for split, image_list in IMAGE_LISTS.items():
            if features := getattr(flags, f"{split}_features"):
                images = ["--features", *features]
            else:
                images = [str(coco_photos(f"{split}2014").get(flags.raw).parent)]
            files = f"--ids={image_list.get(flags.raw)}", f"--output={folder / split}.json"
            app.main(["caption", *images, *files, *others])
        _write_zip(flags.out, flags.name, folder)
        shutil.rmtree(folder)
    print(flags.out)


if __name__ == "__main__":
    main()
