"""Fetches COCO's captions as sentences, and prints the path of their file."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from data_prep.command import short_errors
from data_prep.sources import COCO, Source
from dgcn_jax.storage.files import user_path

_ARCHIVE = "annotations_trainval2017.zip"
CAPTIONS = Source(("captions_val2017.json",), (_ARCHIVE,), f"{COCO}/annotations/{_ARCHIVE}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--raw", type=user_path, required=True, metavar="DIR", help="where the files will be put"
    )
    with short_errors():
        print(CAPTIONS.get(parser.parse_args(argv).raw))


if __name__ == "__main__":
    main()
