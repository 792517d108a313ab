"""An evaluation image by image: each one's caption, scores and references, the worst first."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.evaluation.split import Evaluation
from dgcn_jax.storage.files import write_csv, write_text

_OUR_START = {".csv": b"image_id,caption,BLEU-1,", ".jsonl": b'{"image_id": '}


def worst_first(found: Evaluation) -> list[dict[str, Any]]:
    """By CIDEr, and where that ties, as at 0, by BLEU-1."""
    scores = found.scores.per_image
    return [
        {
            "image_id": found.examples[n].id,
            "caption": found.captions[n],
            **{name: round(float(values[n]), 4) for name, values in scores.items()},
            "references": list(found.examples[n].captions),
        }
        for n in np.lexsort((scores["BLEU-1"], scores["CIDEr"]))
    ]


def check_destination(path: Path) -> None:
    """Before the captioning, which may take an hour. Only a file like ours is replaced."""
    if path.is_dir() or path.suffix.lower() not in _OUR_START:
        raise DgcnError(f"--per-image takes a file that ends in .csv or .jsonl, and not {path}.")
    if path.is_file():
        with path.open("rb") as file:
            line = file.readline(2**20).removeprefix(b"\xef\xbb\xbf")
        if line and not (line.startswith(_OUR_START[path.suffix.lower()]) and b"BLEU-1" in line):
            raise DgcnError(f"{path} holds something else than scores. Give another --per-image.")


def write_records(path: Path, records: Sequence[dict[str, Any]]) -> None:
    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records))
        return
    most = max(len(one["references"]) for one in records)
    rows: list[list[Any]] = [[*list(records[0])[:-1], *(f"reference_{n + 1}" for n in range(most))]]
    for image_id, caption, *scores, references in map(dict.values, records):
        # An image takes one line, so that `head` gives the worst.
        caption, *texts = (" ".join(text.split()) for text in (caption, *references))
        rows.append([image_id, caption, *scores, *texts, *[""] * (most - len(texts))])
    write_csv(path, rows)
