"""`--config`, and the `--config.FIELD=VALUE` flags that follow it."""

from __future__ import annotations

import argparse
import re
from typing import TYPE_CHECKING

from dgcn_jax.errors import DgcnError

if TYPE_CHECKING:
    from dgcn_jax.config.settings import Settings


def add_config_flag(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "--config",
        required=required,
        metavar="FILE[:PRESET]",
        help="a config file or a shipped name, as in dual_gcn:small; presets are pretrained, small "
        "and paper" + " (default: chosen by the data and the kind of device)" * (not required),
    )
    parser.add_argument("--data", help="a folder from `dgcn prepare`; sets config.data.dir")
    parser.epilog = (
        "Set any field with --config.FIELD=VALUE, as in --config.train.epochs=5. "
        "The same command run again resumes."
    )


def read_config(args: argparse.Namespace) -> Settings:
    from absl import flags
    from ml_collections import config_flags

    from dgcn_jax.config.files import ConfigFile, check_fields
    from dgcn_jax.config.schema import flat
    from dgcn_jax.config.settings import Settings

    file = ConfigFile.named(args.config)
    names = (text.partition("=")[0] for text in args.overrides if text.startswith("--"))
    given = {re.sub(r"^--(no)?config\.", "", name) for name in names}
    if stray := [name for name in given if name.startswith("--")]:
        raise DgcnError(f"Unexpected {stray[0]!r}. Write a field as --config.FIELD=VALUE.")
    check_fields(given)

    named = f"{file.path}:{file.preset}" if file.preset else file.path
    argv, values = ["dgcn", f"--config={named}", *args.overrides], flags.FlagValues()
    config_flags.DEFINE_config_file(
        "config", flag_values=values, sys_argv=argv, lock_config=False, accept_new_attributes=True
    )
    try:
        _, *stray = values(argv)
    except (flags.Error, AttributeError, KeyError, TypeError, SyntaxError) as error:
        raise DgcnError(f"Cannot use the config: {error}") from None
    if stray:
        raise DgcnError(f"Unexpected {stray[0]!r}. Write a field as --config.FIELD=VALUE.")
    parsed = flat(values.config)
    overrides = {name: parsed[name] for name in given}
    if args.data is None:
        return Settings.of(args.config, overrides)
    if not args.data:
        raise DgcnError("--data is empty. Give it a folder from `dgcn prepare`.")
    if overrides.setdefault("data.dir", args.data) != args.data:
        raise DgcnError("--data and --config.data.dir name different folders. Give only one.")
    return Settings.of(args.config, overrides)
