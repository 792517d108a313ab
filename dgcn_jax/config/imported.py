"""Researchers' own encoders and decoders, named as `package.module:Class`."""

import importlib
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from dgcn_jax.errors import DgcnError


def is_imported(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"\w+(\.\w+)*:\w+", name))


def declared_settings(networks: Iterable[str], taken: Collection[str]) -> dict[str, Any]:
    """The fields that the user's classes add to `config.model`, with their defaults."""
    declared: dict[str, Any] = {}
    for name in filter(is_imported, networks):
        for field, default in getattr(import_class(name), "settings", {}).items():
            if field in taken or not isinstance(default, int | float | str):
                raise DgcnError(
                    f"{name} cannot declare {field}={default!r}. A setting needs a name that "
                    "config.model lacks, and a number, a text or a bool as its default."
                )
            declared[field] = default
    return declared


def import_class(name: str, *methods: str) -> Any:
    """From the installed packages or else, as `python -m` would, from the current folder."""
    from flax import nnx  # Slow to import, and only such a config needs it.

    module, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = getattr(importlib.import_module(module), attribute, None)
    except ImportError as error:
        raise DgcnError(
            f"Cannot import {name}: {error}. Install it, or run in the folder that holds it."
        ) from None
    if not (isinstance(found, type) and issubclass(found, nnx.Module)):
        raise DgcnError(f"{module} has no flax.nnx.Module named {attribute}.")
    if missing := [method for method in methods if method not in dir(found)]:
        raise DgcnError(f"{name} lacks the method {missing[0]}. See docs/how-to/own-models.md.")
    return found
