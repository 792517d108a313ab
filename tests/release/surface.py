"""The public surface as plain data: flags, config fields, presets, signatures and JSON keys.

At a release, record it: `python -m tests.release.surface VERSION`.
"""

import argparse
import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import sys
import tempfile
import typing
from pathlib import Path
from unittest import mock

import numpy as np

import dgcn_jax
from dgcn_jax.cli.app import main
from dgcn_jax.config.schema import Config, flatten
from dgcn_jax.config.variants import ALIASES, VARIANTS
from tests.tiny import SIZE_FLAGS, tsv_row

RECORDS = Path(__file__).resolve().with_name("records")
RECIPES = ("coco", "coco_sentences", "flickr8k", "flickr30k")
CONFIGS = ("dual_gcn", "context_attention")


def _parser_of(program):
    found = []

    def capture(parser, *_):
        found.append(parser)
        raise SystemExit

    patch = mock.patch.object(argparse.ArgumentParser, "parse_known_args", capture)
    with patch, contextlib.suppress(SystemExit):
        program([])
    return found[0]


def flags():
    top = _parser_of(main)
    (commands,) = (a for a in top._actions if isinstance(a, argparse._SubParsersAction))
    parsers = {"dgcn": top} | {f"dgcn {name}": one for name, one in commands.choices.items()}
    for name in RECIPES:
        parsers[f"data_prep.{name}"] = _parser_of(importlib.import_module(f"data_prep.{name}").main)
    return {
        f"{command} {flag}": {
            "takes": action.nargs,
            "choices": action.choices and list(action.choices),
            "required": action.required,
            "repeats": isinstance(action, argparse._AppendAction),
        }
        for command, parser in parsers.items()
        for action in parser._actions
        for flag in action.option_strings or [f"<{action.dest}>"]
        if action.dest != "help"
    }


def fields(section=Config, prefix=""):
    found = {}
    for field in dataclasses.fields(section):
        if dataclasses.is_dataclass(field.default):
            found |= fields(type(field.default), f"{prefix}{field.name}.")
        else:
            bounds = field.metadata.get("range")
            found[prefix + field.name] = {
                "type": type(field.default).__name__,
                "choices": field.metadata.get("choices") or field.metadata.get("networks"),
                "range": bounds and [bounds[0], min(bounds[1], 2**63)],
            }
    return found


def presets():
    """Only `paper` is pinned. The others are defaults, which may improve."""
    found = {}
    for name in CONFIGS:
        get_config = importlib.import_module(f"dgcn_jax.configs.{name}").get_config
        found[name] = found[f"{name}:small"] = {}
        assert get_config() != get_config("small")
        found[f"{name}:paper"] = dict(flatten(get_config("paper").to_dict()))
    return found


def variants():
    rows = {name: changes for table in VARIANTS.values() for name, changes in table.items()}
    return rows | {alias: rows[name] for alias, name in ALIASES.items()}


def _parameters(function):
    return {
        name: {
            "place": None if one.kind >= one.KEYWORD_ONLY else place,
            "required": one.default is one.empty and one.kind != one.VAR_KEYWORD,
            "default": None if one.default is one.empty else repr(one.default),
        }
        for place, (name, one) in enumerate(inspect.signature(function).parameters.items())
    }


def signatures():
    calls = {name: getattr(dgcn_jax, name) for name in dgcn_jax.__all__ if name != "DgcnError"}
    captioner = calls.pop("Captioner")
    calls |= {f"Captioner.{n}": getattr(captioner, n) for n in vars(captioner) if n[0] != "_"}
    calls["Scene"] = typing.get_type_hints(dgcn_jax.make_scene)["return"]
    for name in ("preset_config", "default_config"):
        calls[f"config.{name}"] = getattr(importlib.import_module("dgcn_jax.config"), name)
    for name in CONFIGS:
        calls[f"configs.{name}"] = importlib.import_module(f"dgcn_jax.configs.{name}").get_config
    return {name: _parameters(call) for name, call in calls.items()}


def _keys(value, path=""):
    """The type at each path. A list's items share one."""
    if path.endswith("/warnings"):  # They vary with the run.
        return {path: type(value).__name__}
    if isinstance(value, dict):
        return {k: t for key in value for k, t in _keys(value[key], f"{path}/{key}").items()}
    if isinstance(value, list):
        return {k: t for item in value for k, t in _keys(item, f"{path}[]").items()}
    return {path: "number" if type(value) in (int, float) else type(value).__name__}


def _printed(*argv):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        main(list(argv))
    return out.getvalue()


def json_keys():
    """Of the results that a one-row study writes, and that the commands print about its model."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        short = "data.scenes=60", "train.epochs=2", "curriculum.folds=2"
        flags = *SIZE_FLAGS, *(f"--config.{field}" for field in short), "--workdir=study"
        _printed("study", "--config=dual_gcn", "--table=3", "--rows=Dual-GCN", "--seeds=1", *flags)
        run = Path("study/runs/Dual-GCN/seed-0")
        model, results = f"--model={run}/model", run / "captions-val.json"
        rows = [f"{r['image_id']},a square\n" for r in json.loads(results.read_text())]
        Path("c.csv").write_text("".join(["image,caption\n", *rows]))
        Path("f.tsv").write_text(tsv_row(7, np.ones((1, 192)), [(0, 0, 9, 9)]))
        scoring = "--references=c.csv", f"--results={results}", f"--compare={results}"
        printed = {
            "evaluate": ("--data=study/.scenes", "--meteor=none", model),
            "caption": ("--features=f.tsv", model),
            "score": (*scoring, "--intervals", "--meteor=none", "--per-image=scores.csv"),
        }
        found = {n: json.loads(_printed(n, *argv, "--json")) for n, argv in printed.items()}
        for name in ("results.json", "captions-val.json"):
            found[name] = json.loads((run / name).read_text())
        lines = (run / "metrics.jsonl").read_text().splitlines()
        found["metrics.jsonl"] = list(map(json.loads, lines))
        for table in (Path("study/table-3.csv"), Path("scores.csv")):
            found[table.name] = dict.fromkeys(table.read_text().split("\n")[0].split(","), "")
    return {name: _keys(value) for name, value in found.items()}


PARTS = {part.__name__: part for part in (flags, fields, presets, variants, signatures, json_keys)}


if __name__ == "__main__":
    RECORDS.mkdir(exist_ok=True)
    with (RECORDS / f"release-{sys.argv[1]}.json").open("x") as file:
        parts = (
            f'"{name}": {{\n'
            + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in part().items())
            + "\n}"
            for name, part in PARTS.items()
        )
        print("{" + ",\n".join(parts) + "}", file=file)
