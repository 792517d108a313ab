"""Flags that several commands share, and how messages spell any flag."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dgcn_jax.options import FeatureOptions, Options, ReadingOptions, part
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


def add_options(parser: argparse._ActionsContainer, options: type[Options]) -> None:
    """A flag for each field that the dataclass declares itself."""
    for field in dataclasses.fields(options):
        if field.metadata and field.name in inspect.get_annotations(options):
            default = [] if "nargs" in field.metadata else field.default
            name, required = f"--{field.name.replace('_', '-')}", default is dataclasses.MISSING
            parser.add_argument(name, default=default, required=required, **field.metadata)


def add_caption_flags(parser: argparse.ArgumentParser) -> None:
    add_options(parser.add_argument_group("reading caption files"), ReadingOptions)


def caption_options(args: argparse.Namespace) -> CaptionOptions:
    from dgcn_jax.readers.captions.reading import CaptionOptions

    return part(CaptionOptions, part(ReadingOptions, args))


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
    add_options(parser, FeatureOptions)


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
