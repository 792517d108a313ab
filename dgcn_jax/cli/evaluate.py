"""`dgcn evaluate`."""

from __future__ import annotations

import argparse
import json
import logging
from typing import TYPE_CHECKING

from dgcn_jax.cli.flags import add_meteor_flag, add_path
from dgcn_jax.cli.model_flags import add_model_flags, load_captioner
from dgcn_jax.cli.score import flat_scores, format_scores
from dgcn_jax.values import SPLITS

if TYPE_CHECKING:
    from dgcn_jax.evaluation.split import Evaluation

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    parser.add_argument("--data", required=True, help="a folder from `dgcn prepare`")
    parser.add_argument("--split", choices=SPLITS, help="(default: test if there is one, else val)")
    add_path(parser, "--save-captions", "FILE", "write a COCO results file")
    records = "write each image's caption, scores and references to a .csv or .jsonl, worst first"
    add_path(parser, "--per-image", "FILE", records)
    add_meteor_flag(parser)


def describe(split: str, found: Evaluation) -> str:
    """The scores, under a line that says how they were obtained."""
    from dgcn_jax.captioning.variety import format_shares

    intervals = {} if found.scores.are_few else found.scores.intervals()
    lines = [
        f"Split {split}, {len(found.examples):,} images; {found.how}",
        *found.notes,
        format_scores(found.scores.corpus, intervals, found.checks),
        format_shares(found.checks),
    ]
    if found.baselines:
        parts = (f"{name} {cider:.1f}" for name, cider in found.baselines.items())
        lines.append(f"CIDEr with no model: {', '.join(parts)}")
    if "true_relation" in found.checks:
        lines.append(f"Captions that state a true relation: {found.checks['true_relation']:.1f}%")
    return "\n".join(lines)


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.evaluation.assessment import assess

    files = args.save_captions, args.per_image
    found = assess(load_captioner(args), args.data, args.split, args.meteor, *files)
    if args.json:
        scores = flat_scores(found.scores.corpus, found.scores.intervals(), {})
        print(json.dumps(scores | {"images": len(found.examples)} | found.checks))
    else:
        print(describe(found.examples[0].split, found))
    for warning in found.warnings:
        log.warning(warning)
