"""Config files, by path or by shipped name, and the fields that a caller overrides."""

import ast
import importlib.resources
import os
import runpy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_collections

from dgcn_jax.config.schema import Config, flat, refuse_unknown
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.files import user_path

SHIPPED = Path(str(importlib.resources.files("dgcn_jax.configs")))


class ConfigFile(NamedTuple):
    path: Path
    preset: str

    @classmethod
    def named(cls, config: str) -> "ConfigFile":
        """From FILE[:PRESET], where a shipped name may stand for the file."""
        name, _, preset = config.rpartition(":") if ":" in Path(config).name else (config, "", "")
        for file in (user_path(name), SHIPPED / f"{name}.py"):
            if file.is_file():
                return cls(file, preset)
        names = ", ".join(file.stem for file in sorted(SHIPPED.glob("[!_]*.py")))
        raise DgcnError(f"There is no config file {name}. The shipped configs are: {names}.")

    def values(self, overrides: Mapping[str, Any]) -> ml_collections.ConfigDict:
        check_fields(overrides)
        get_config = runpy.run_path(str(self.path))["get_config"]
        values = get_config(self.preset) if self.preset else get_config()
        return with_changes(values, overrides)


def shipped_preset(name: str) -> dict[str, Any]:
    """The fields of CONFIG:PRESET. With no name, the defaults."""
    if not name:
        return flat(Config())
    stem, _, preset = name.partition(":")
    if not (file := SHIPPED / f"{stem}.py").is_file():
        raise DgcnError(f"config.preset is {name!r}. Name a shipped one, such as dual_gcn:small.")
    values = flat(ConfigFile(file, preset).values({}))
    del values["preset"]
    return values


def with_changes(
    values: ml_collections.ConfigDict, changes: Mapping[str, Any]
) -> ml_collections.ConfigDict:
    """Sets fields by their dotted names, in place."""
    try:
        with values.unlocked():
            for name, value in changes.items():
                section, _, field = name.rpartition(".")
                fields = values[section] if section else values
                fields[field] = os.fspath(value) if isinstance(value, os.PathLike) else value
    except TypeError as error:
        raise DgcnError(f"Cannot use the config: {error}") from None
    return values


def check_fields(names: Iterable[str]) -> None:
    """Those of the model wait for `freeze`, which knows what a user's own network declares."""
    refuse_unknown((name for name in names if name.rpartition(".")[0] != "model"), flat(Config()))


def parse_field(name: str, text: str) -> Any:
    """A field's value from the text that was typed for it."""
    check_fields([name])
    kind: Any = type(flat(Config()).get(name))
    text = text.strip()
    if kind is type(None):
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text
    try:
        return {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    except (KeyError, ValueError):
        wanted = {bool: "True or False", int: "a whole number", float: "a number"}[kind]
        raise DgcnError(f"{name} is {text!r}, and must be {wanted}.") from None
