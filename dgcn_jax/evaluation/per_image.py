"""Scores image by image, as records and as a file."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.scores import Scores
from dgcn_jax.records.ledger import check_ours, claimed
from dgcn_jax.records.record import MARK_FIELD, Mark
from dgcn_jax.storage.files import write_csv, write_text
from dgcn_jax.values import ImageId

if TYPE_CHECKING:
    from dgcn_jax.evaluation.split import Evaluation

Record = dict[str, Any]


def records(ids: Sequence[ImageId], captions: Sequence[str], scores: Scores) -> list[Record]:
    return [
        {"image_id": image_id, "caption": captions[n]}
        | {name: round(float(values[n]), 4) for name, values in scores.per_image.items()}
        for n, image_id in enumerate(ids)
    ]


def worst_first(found: Evaluation) -> list[Record]:
    """With the references. By CIDEr, and where that ties, as at 0, by BLEU-1."""
    scored = records([example.id for example in found.examples], found.captions, found.scores)
    for record, example in zip(scored, found.examples, strict=True):
        record["references"] = list(example.captions)
        record[MARK_FIELD] = str(Mark.of(record["caption"]))
    return sorted(scored, key=lambda record: (record["CIDEr"], record["BLEU-1"]))


def check_destination(path: Path, others: Iterable[Path | None]) -> None:
    """Before the work, which may take an hour. The `others` are the job's other files."""
    if any(other and other.resolve() == path.resolve() for other in others):
        raise DgcnError(f"`per_image` would overwrite {path}, which is given twice.")
    check_ours(path, "per_image")
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise DgcnError(f"`per_image` takes a file that ends in .csv or .jsonl, and not {path}.")


def write_records(path: Path, scored: Sequence[Record]) -> None:
    with claimed(path, "per_image"):
        if path.suffix.lower() == ".jsonl":
            write_text(path, "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in scored))
        else:
            rows = list(map(_cells, scored))
            header = max(rows, key=len).keys()
            write_csv(path, [header, *([row.get(name, "") for name in header] for row in rows)])


def _cells(record: Record) -> Record:
    """An image takes one line, so that `head` gives the worst."""
    texts = {f"reference_{n}": text for n, text in enumerate(record.get("references", ()), 1)}
    texts["caption"] = record["caption"]
    cells = {name: value for name, value in record.items() if name != "references"}
    return cells | {name: " ".join(text.split()) for name, text in texts.items()}
