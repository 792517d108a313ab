"""What the report says of the run itself: its name, size, duration and settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from dgcn_jax.config.schema import Config, flat
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.storage.arrays import read_arrays
from dgcn_jax.storage.cloud import is_remote
from dgcn_jax.storage.files import user_path


def run_name(location: str) -> str:
    """Its folder's, with the row's if it is one seed of a study."""
    path = PurePath(location) if is_remote(location) else user_path(location).resolve()
    return f"{path.parent.name}/{path.name}" if path.name.startswith("seed-") else path.name


def duration(lines: Sequence[Mapping[str, Any]]) -> str:
    """Over every start of the run. A line of `metrics.jsonl` may have no time."""
    timed = [line["seconds"] for line in lines if "seconds" in line]
    if not timed:
        return "not recorded"
    minutes, seconds = divmod(round(sum(timed)), 60)
    text = (
        f"{minutes // 60} h {minutes % 60} min" if minutes >= 60 else f"{minutes} min {seconds} s"
    )
    return "over " * (len(timed) < len(lines)) + text.removeprefix("0 min ")


def summary(run: FinishedRun, weights: Path, lines: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    how, versions = run.results["how"], run.header["versions"]
    counts = {name: how.get(f"training_{name}") for name in ("images", "captions")}
    training = (f"{count:,} {name}" for name, count in counts.items() if count is not None)
    held_out = (f"{count:,} {split}" for split, count in how["images"].items())
    step = run.results["stages"][how["stage"]]["step"]
    return {
        "Stored parameters": f"{sum(array.size for array in read_arrays(weights).values()):,}",
        "Training data": ", ".join(training) or "not recorded",
        "Held-out images": ", ".join(held_out) or "none",
        "Training time": duration(lines),
        "Exported model": f"{how['stage']}, step {step:,}" if step else how["stage"],
        "Version": f"dgcn_jax {versions['dgcn_jax']}, JAX {versions['jax']}",
    }


def settings(run: FinishedRun) -> dict[str, Any]:
    """Every field, and those that differ from the preset, if the run recorded one."""
    fields, preset = flat(run.config), run.header.get("preset")
    usual = flat(Config()) | preset["values"] if preset else fields
    return {
        "settings": fields,
        "preset": preset and preset["name"].removesuffix(":"),
        "changed": [field for field, value in fields.items() if value != usual.get(field)],
    }
