"""`dgcn score`: scores a results file against reference captions, or against the photos."""

from __future__ import annotations

import argparse
import dataclasses
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from dgcn_jax.cli.flags import (
    add_caption_flags,
    add_meteor_flag,
    add_path,
    add_paths,
    caption_options,
)
from dgcn_jax.errors import DgcnError

if TYPE_CHECKING:
    from dgcn_jax.metrics.measure import Estimate

Intervals = Mapping[str, tuple[float, float]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    references = "a prepared data set, or captions in any format that `prepare` reads"
    add_paths(parser, "--references", "FILE", references)
    add_path(parser, "--images", "DIR", "the photos, for SigLIP's fit of each caption")
    parser.add_argument("--weights", metavar="NAME_OR_DIR", help="another SigLIP, for --images")
    add_path(parser, "--results", "FILE", "one caption for each image, to score", required=True)
    parser.add_argument("--json", action="store_true", help="print one flat JSON object")
    parser.add_argument("--intervals", action="store_true", help="add 95%% intervals")
    add_path(parser, "--compare", "FILE", "other results for the same images, to pair with")
    add_path(parser, "--per-image", "FILE", "write each image's scores to a .csv or .jsonl")
    add_paths(parser, "--frequencies-from", "FILE", "captions for CIDEr's document frequencies")
    add_meteor_flag(parser)
    parser.add_argument(
        "--meteor-timeout",
        type=float,
        metavar="SECONDS",
        help="stop Java after this long (default: 120, and 1 more for every 20 images)",
    )
    add_caption_flags(parser)
    group = parser.add_argument_group("reading results files", "As above, for the results.")
    group.add_argument("--results-encoding", default="utf-8-sig", metavar="NAME")
    group.add_argument("--results-image-column", metavar="NAME")
    group.add_argument("--results-caption-column", metavar="NAME")
    group.add_argument("--results-records", nargs="+", action="extend", metavar="NAME")


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.evaluation import per_image, scoring
    from dgcn_jax.metrics.scores import TOO_FEW

    if not (args.references or args.images):
        raise DgcnError("Give --references, --images or both, to score the results against.")
    if args.meteor_timeout is not None and not 0 < args.meteor_timeout <= 86_400:
        raise DgcnError("--meteor-timeout must be above 0 and at most 86400 seconds.")
    if args.per_image:
        inputs = [*args.references, *args.frequencies_from, args.results, args.compare]
        per_image.check_destination(args.per_image, inputs)
    options, paths = caption_options(args), filter(None, (args.results, args.compare))
    references = scoring.read_references(args.references, options)
    of_results = dataclasses.replace(
        options,
        encoding=args.results_encoding,
        image_column=args.results_image_column,
        caption_column=args.results_caption_column,
        records=tuple(args.results_records or ()),
    )
    files = [scoring.read_results(path, references, of_results) for path in paths]
    documents = scoring.read_references(args.frequencies_from, options)
    scores, *other = scoring.score_results(
        files, documents, args.meteor, args.meteor_timeout, args.images, args.weights
    )
    intervals = scores.intervals() if args.intervals else {}
    differences = scores.compare(other[0]) if other else {}
    if args.per_image:
        ids = [image.id for image in files[0].images]
        per_image.write_records(args.per_image, per_image.records(ids, files[0].captions, scores))

    if args.json:
        print(json.dumps(flat_scores(scores.corpus, intervals, differences), indent=2))
        return
    print(format_scores(scores.corpus, {} if scores.are_few else intervals, {}))
    if other:
        lines = _format_differences(differences, scores.are_few)
        print(f"\n{args.results} minus {args.compare}:\n{lines}")
    if scores.are_few and (intervals or other):
        print(TOO_FEW)


def format_scores(
    scores: Mapping[str, float], intervals: Intervals, checks: Mapping[str, float]
) -> str:
    """One line for each score, with its interval and its value without copies where it has them."""
    lines = []
    for name, value in scores.items():
        line = f"{name:<12}{value:7.2f}"
        if name in intervals:
            line += "   95% interval {:.2f} to {:.2f}".format(*intervals[name])
        if (fair := checks.get(f"{name}-without-copies")) is not None:
            line += f"   without copies {fair:.2f}"
        lines.append(line)
    return "\n".join(lines)


def _format_differences(differences: Mapping[str, Estimate], are_few: bool) -> str:
    test = "" if are_few else "   95% interval {:+.2f} to {:+.2f}   p = {:.3f}"
    return "\n".join(
        f"{name:<12}{one.value:+7.2f}{test.format(*one.interval, one.p_value)}"
        for name, one in differences.items()
    )


def flat_scores(
    scores: Mapping[str, float], intervals: Intervals, differences: Mapping[str, Estimate]
) -> dict[str, float]:
    flat = dict(scores)
    for name, interval in intervals.items():
        flat[f"{name}-low"], flat[f"{name}-high"] = interval
    for name, difference in differences.items():
        flat[f"{name}-difference"] = difference.value
        flat[f"{name}-difference-low"], flat[f"{name}-difference-high"] = difference.interval
        flat[f"{name}-p"] = difference.p_value
    return flat
