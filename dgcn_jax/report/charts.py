"""The report's curves and histogram, as SVG images."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dgcn_jax.records import PHASES

MOST_POINTS = 600
INK, STAGE, BEST = "#2257bf", "#888888", "#b35900"


def _chart(x: str, y: str) -> Axes:
    axes = Figure((5.2, 2.9), layout="constrained").add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _as_url(axes: Axes) -> str:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def _mark_best(axes: Axes, step: int, cider: float, label: str) -> None:
    axes.plot(step, cider, "o", color=BEST, markersize=9, fillstyle="none", markeredgewidth=2)
    axes.legend(axes.lines[-1:], [label], loc="lower right", bbox_to_anchor=(1, 1), frameon=False)


def curves(lines: Sequence[dict[str, Any]], exported: str, best_step: int) -> dict[str, str]:
    """By title, from the lines of `metrics.jsonl`. The phases follow one another along the axis.

    The model is that of `best_step` in the phase `exported`.
    """
    best = None
    points, offset = [], 0
    marks: dict[str, int] = {}
    for kind in PHASES:
        # A phase that was begun again from a better model is shown as it last ran.
        start, own = offset, [line for line in lines if line["phase"].startswith(kind)]
        for line in (line for line in own if line["phase"] == own[-1]["phase"]):
            marks.setdefault("curriculum" if line["stage"].startswith("Stage") else kind, offset)
            offset = start + line["step"]
            points.append((offset, line))
            if (kind, line["step"]) == (exported, best_step) and "val_CIDEr" in line:
                best = offset, line["val_CIDEr"], f"best: {exported} step {best_step:,}"

    charts = {}
    for title, name in (
        ("Training loss", "loss"),
        ("Validation CIDEr", "val_CIDEr"),
        ("Reward", "reward"),
    ):
        # The self-critical loss is no cross-entropy, and its reward says more.
        shown = [
            (x, line[name])
            for x, line in points
            if name in line and (name != "loss" or "reward" not in line)
        ]
        if not shown:
            continue
        x, y = np.array(
            [
                part.mean(axis=0)
                for part in np.array_split(np.array(shown), min(len(shown), MOST_POINTS))
            ]
        ).T
        axes = _chart("step", title)
        axes.plot(x, y, color=INK, marker="." if len(x) < 60 else None)
        for label, step in marks.items():
            if step < x[-1] and (name != "reward" or label == "self-critical"):
                axes.axvline(step, color=STAGE, linestyle=":")
                axes.annotate(
                    label,
                    (step, 0.5),
                    (3, 0),
                    ("data", "axes fraction"),
                    "offset points",
                    color="#555555",
                    rotation=90,
                    va="center",
                )
        if best and name == "val_CIDEr":
            _mark_best(axes, *best)
        charts[title] = _as_url(axes)
    return charts


def histogram(difficulties: Sequence[float]) -> str:
    axes = _chart("difficulty", "image-caption pairs")
    axes.hist(difficulties, 40, range=(0, 1), color=INK)
    return _as_url(axes)
