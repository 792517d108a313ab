"""Flags that several commands share, and how messages spell any flag."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dgcn_jax.storage.files import user_path

if TYPE_CHECKING:
    from dgcn_jax.readers.captions.reading import CaptionOptions

_OPTION = re.compile(r"`(?P<name>config\.[\w.]+|\w+)(=(?P<value>[^`]*))?`")


def flag_spelling(*parsers: argparse.ArgumentParser) -> Callable[[str], str]:
    """Turns `feature_ids=name` into --feature-ids name, if one of the parsers has that flag."""
    actions = [action for parser in parsers for action in parser._actions if action.option_strings]
    flags = {action.dest: action.option_strings[-1] for action in actions}

    def as_flag(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if name.startswith("config."):
            return f"--{name}" if value is None else f"--{name}={value}"
        if name not in flags:
            return found[0]
        return flags[name] if value in (None, "True") else f"{flags[name]} {value}"

    return lambda text: _OPTION.sub(as_flag, text)


def add_caption_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading caption files")
    group.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 (default: UTF-8)")
    for column in ("image", "caption", "split"):
        group.add_argument(f"--{column}-column", metavar="NAME", help="a column, or a path: a.b")
    group.add_argument(
        "--records",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the JSON keys, sheets or kind of sidecar to read, where several could hold captions",
    )
    group.add_argument(
        "--photo-lists",
        choices=("shared", "paired"),
        help="whether the photos of a record share its captions, or have one each",
    )


def caption_options(args: argparse.Namespace) -> CaptionOptions:
    from dgcn_jax.readers.captions.reading import CaptionOptions

    columns = args.image_column, args.caption_column, args.split_column
    return CaptionOptions(args.encoding, *columns, tuple(args.records or ()), args.photo_lists)


def add_path(
    parser: argparse._ActionsContainer, flag: str, metavar: str, help: str, **more: Any
) -> None:
    parser.add_argument(flag, type=user_path, metavar=metavar, help=help, **more)


def add_paths(
    parser: argparse._ActionsContainer, flag: str, metavar: str, help: str, **more: Any
) -> None:
    """A flag that takes one or more paths, and may be repeated."""
    add_path(parser, flag, metavar, help, nargs="+", action="extend", default=[], **more)


def add_feature_flags(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, "--features", "PATH", "bottom-up TSV, M2's HDF5, or a folder of .npz files")
    add_paths(parser, "--boxes", "DIR", "the .npy boxes that go with a folder of .npz files")
    parser.add_argument(
        "--feature-ids",
        choices=("id", "name"),
        help="whether features go by image id or by file name, where a number could be either",
    )


def add_facts_flags(parser: argparse.ArgumentParser, default: bool) -> None:
    """With a `default` of True, those in columns beside the captions are taken."""
    group = parser.add_argument_group("known facts").add_mutually_exclusive_group()
    about = "a table of titles, places, people, keywords and dates, or the folder of photos to read"
    add_path(group, "--facts", "TABLE_OR_FOLDER", about, default=default)
    none = "not even from columns beside the captions" if default else "the default"
    group.add_argument("--no-facts", dest="facts", action="store_false", help=f"none: {none}")


def add_meteor_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--meteor",
        choices=["both", "nltk", "none"],
        default="both",
        help="`nltk` leaves out the official METEOR, which starts Java (default: both)",
    )
