"""`--model`, and the flags that replace its own search."""

from __future__ import annotations

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgcn_jax.captioning.loading import AnyCaptioner
    from dgcn_jax.captioning.workers import Workers


def add_import_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-import",
        action="store_true",
        help="let a model import the encoder or decoder that it names, which runs that code",
    )


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        action="append",
        default=[],
        help="a run, a model's folder, or OWNER/NAME on the model hub; repeat for an ensemble "
        "(default: the pretrained SmolVLM2-500M)",
    )
    add("--base", metavar="NAME_OR_DIR", help="another SmolVLM, or where the model's own now lies")
    add("--json", action="store_true", help="print JSON")
    add_import_flag(parser)
    add = parser.add_argument_group("search (default: the model's own)").add_argument
    add("--search", choices=("beam", "sample", "consensus"))
    add("--beam", type=int, help="beam search this wide; 1 is greedy")
    add("--length-penalty", type=float, help="for beam search")
    add("--temperature", type=float, help="for sampling; below 1 is safer (default: 1)")
    add("--top-p", type=float, metavar="P", help="sample among the likeliest tokens, up to this")
    add("--samples", type=int, metavar="N", help="for consensus")
    add("--seed", type=int, help="for sampling and consensus")
    add("--min-words", type=int, metavar="N")
    add("--max-words", type=int, metavar="N")
    add("--style", choices=("sentence", "long"), help="long is two to four sentences")
    add("--prompt", metavar="TEXT", help="ask a pretrained decoder for something else")
    add("--prefix", metavar="TEXT", help="begin every caption so")
    add(
        "--ban",
        dest="banned",
        action="extend",
        type=lambda text: list(filter(str.strip, text.split(","))),
        metavar="WORD,...",
        help="words or phrases to leave out, in any case; may be repeated",
    )
    add("--no-repeat", type=int, metavar="N", help="never the same N words twice; 0 allows it")


def _keywords(args: argparse.Namespace) -> dict[str, Any]:
    from dgcn_jax.decoding.options import SearchOptions

    search = {field.name: vars(args).get(field.name) for field in dataclasses.fields(SearchOptions)}
    return {"base": args.base, "allow_import": args.allow_import, **search}


def load_captioner(args: argparse.Namespace) -> AnyCaptioner:
    from dgcn_jax.captioning.loading import load

    return load(*args.model, **_keywords(args))


def load_workers(args: argparse.Namespace) -> Workers:
    from dgcn_jax.captioning.workers import Workers

    return Workers(args.ray, *args.model, weights=args.weights, **_keywords(args))
