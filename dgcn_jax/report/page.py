"""`report.html`: one file that works offline, from a finished work directory."""

import csv
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import jinja2

from dgcn_jax.captioning.captioner import RegionCaptioner
from dgcn_jax.captioning.loading import AnyCaptioner, load, with_attention
from dgcn_jax.captioning.variety import format_shares
from dgcn_jax.config.schema import Config, flat
from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.data.store import Dataset
from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.scores import LEAST_FOR_INTERVALS
from dgcn_jax.report import charts
from dgcn_jax.report.gallery import PHOTO_PIXELS, THUMBNAIL_PIXELS, Pictures, entries, gallery, rank
from dgcn_jax.runtime.workdir import holding
from dgcn_jax.saved.finished_run import FinishedRun
from dgcn_jax.saved.model_folder import read_model_header
from dgcn_jax.storage.arrays import read_arrays
from dgcn_jax.storage.cloud import is_remote, local_copy
from dgcn_jax.storage.files import user_path, write_text

PAIRS_SHOWN = 5
PAPERS_ORDER = ("BLEU", "METEOR", "ROUGE", "CIDEr")


def _run_name(location: str) -> str:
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


def _summary(run: FinishedRun, weights: Path, lines: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    how, versions = run.results["how"], run.header["versions"]
    counts = {name: how.get(f"training_{name}") for name in ("images", "captions")}
    training = (f"{count:,} {name}" for name, count in counts.items() if count is not None)
    held_out = (f"{count:,} {split}" for split, count in how["images"].items())
    stages = run.results["stages"]
    step = stages.get("retrained", stages[how["stage"]])["step"]
    exported = how["stage"] + ", on train and val" * bool(how["val_images_learned"])
    return {
        "Stored parameters": f"{sum(array.size for array in read_arrays(weights).values()):,}",
        "Training data": ", ".join(training) or "not recorded",
        "Held-out images": ", ".join(held_out) or "none",
        "Training time": duration(lines),
        "Exported model": f"{exported}, step {step:,}" if step else exported,
        "Version": f"dgcn_jax {versions['dgcn_jax']}, JAX {versions['jax']}",
    }


def _settings(run: FinishedRun) -> dict[str, Any]:
    """Every field, and those that differ from the preset, if the run recorded one."""
    fields, preset = flat(run.config), run.header.get("preset")
    usual = flat(Config()) | preset["values"] if preset else fields
    return {
        "settings": fields,
        "preset": preset and preset["name"].removesuffix(":"),
        "changed": [field for field, value in fields.items() if value != usual.get(field)],
    }


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: PAPERS_ORDER.index(name.partition("-")[0]))


def _difficulty(file: Path, pictures: Pictures) -> dict[str, Any] | None:
    if not file.exists():
        return None
    with file.open(encoding="utf-8", newline="") as table:
        rows = sorted(csv.DictReader(table), key=lambda row: float(row["difficulty"]))

    def shown(row: dict[str, str]) -> tuple[float, str | None, str]:
        photo = pictures.url(_unguarded(row["image_id"]), THUMBNAIL_PIXELS)
        return float(row["difficulty"]), photo, _unguarded(row["caption"])

    ends = {"Easiest": rows[:PAIRS_SHOWN], "Hardest": rows[::-1][:PAIRS_SHOWN]}
    return {
        "chart": charts.histogram([float(row["difficulty"]) for row in rows]),
        "pairs": {title: list(map(shown, some)) for title, some in ends.items()},
    }


def _unguarded(cell: str) -> str:
    """Without the mark that kept a spreadsheet from taking it for a formula."""
    return re.sub(r"^'(?=\s*[=+\-@])", "", cell)


def write_report(
    workdir: Path, dataset: Dataset, captioner: RegionCaptioner, location: str = ""
) -> None:
    """The data set may have changed since the run. `location` is the user's name for `workdir`.

    The gallery shows the validation split if there is one, so that test images stay unseen.
    `captioner` is the model that was scored on it.
    """
    run, pictures = FinishedRun(str(workdir)), Pictures(dataset)
    results, exported = run.results, run.results["how"]["stage"]
    split = next((name for name in ("val", "test") if name in results), None)
    ranking = rank(run.captions(split), run.references(split, dataset)) if split else []
    metrics = workdir / "metrics.jsonl"  # A run that took no step has none.
    lines = list(map(json.loads, metrics.read_text().split("\n")[:-1])) if metrics.exists() else []
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["clip"] = lambda text, length=400: (
        str(text)[:length] + "…" * (len(str(text)) > length)
    )
    curves = charts.curves(lines, exported, results["stages"][exported]["step"])
    page = templates.get_template("report.html").render(
        run_name=_run_name(location or str(workdir)),
        facts=_summary(run, workdir / "model/weights.safetensors", lines),
        **_settings(run),
        data_changed=dataset.fingerprint != run.fingerprint,
        results=results,
        scored_stage=run.scored_stage,
        least_for_intervals=LEAST_FOR_INTERVALS,
        photo_of=lambda image_id: pictures.url(image_id, PHOTO_PIXELS),
        in_order=_in_order,
        format_shares=format_shares,
        model=read_model_header(workdir / "model", check_files=False)["model"],
        curves={title: charts.as_url(axes) for title, axes in curves.items()},
        difficulty=_difficulty(workdir / "difficulty.csv", pictures),
        split=split,
        gallery=gallery(captioner, pictures, ranking),
        ranked=len(ranking),
        entries=entries(ranking, pictures),
    )
    write_text(workdir / "report.html", page)


def _is_descendant(dataset: Dataset, run: FinishedRun, captioner: AnyCaptioner) -> bool:
    """Whether it may be the run's data, since grown or edited: like features of like images."""
    held_out = {image for split in run.results["how"]["images"] for image in run.captions(split)}
    shares_images = not held_out or any(example.id in held_out for example in dataset.examples)
    fits = not captioner.needs_features or any(map(dataset.source.matches, captioner.sources))
    return shares_images and fits


def rebuild_report(location: str, data: str | None, allow_import: bool) -> None:
    # Read first, since to hold a folder in a bucket is to stop the run that has it.
    run = FinishedRun(location)
    dataset = Dataset(local_copy(data)) if data else run.dataset if run.config.data.dir else None
    with holding(location) as workdir:
        if dataset is None:
            write_scenes(workdir.path / ".scenes", run.config.data.scenes)
            dataset = Dataset(workdir.path / ".scenes")
        scored = run.results["how"]["scores_of"].get("val", "model")
        captioner = with_attention(load(workdir.path / scored, allow_import=allow_import))
        if dataset.fingerprint != run.fingerprint and not _is_descendant(dataset, run, captioner):
            raise DgcnError(
                f"{dataset.folder} is not the data that this run had. Give that as `data`."
            )
        write_report(workdir.path, dataset, captioner, location)
