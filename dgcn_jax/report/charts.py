"""The report's curves and histogram, as SVG images."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dgcn_jax.values import PHASES

MOST_POINTS = 600
INK, STAGE, LABEL, BEST = "#2257bf", "#888888", "#555555", "#b35900"
TITLES = {"loss": "Training loss", "val_CIDEr": "Validation CIDEr", "reward": "Reward"}


def _chart(x: str, y: str) -> Axes:
    axes = Figure((5.2, 2.9), layout="constrained").add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def as_url(axes: Axes) -> str:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


def curves(lines: Sequence[dict[str, Any]], exported: str, best_step: int) -> dict[str, Axes]:
    """By title, from the lines of `metrics.jsonl`. The phases follow one another along the axis.

    The model is that of `best_step` in the phase `exported`.
    """
    series: dict[str, list[tuple[int, float]]] = {name: [] for name in TITLES}
    starts: dict[str, int] = {}
    best, step = None, 0
    for kind in PHASES:
        # A phase that was begun again from a better model is shown as it last ran.
        start, own = step, [line for line in lines if line["phase"].startswith(kind)]
        for line in (line for line in own if line["phase"] == own[-1]["phase"]):
            starts.setdefault("curriculum" if line["stage"].startswith("Stage") else kind, step)
            step = start + line["step"]
            # The self-critical loss is no cross-entropy, and its reward says more.
            for name in line.keys() & {"val_CIDEr", "reward" if "reward" in line else "loss"}:
                series[name].append((step, line[name]))
            if (kind, line["step"]) == (exported, best_step) and "val_CIDEr" in line:
                best = step, line["val_CIDEr"]

    charts = {name: _curve(TITLES[name], found, starts) for name, found in series.items() if found}
    if best:
        axes, label = charts["val_CIDEr"], f"best: {exported} step {best_step:,}"
        axes.plot(*best, "o", color=BEST, markersize=9, fillstyle="none", mew=2, label=label)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    return {TITLES[name]: axes for name, axes in charts.items()}


def _curve(title: str, points: Sequence[tuple[int, float]], starts: dict[str, int]) -> Axes:
    """Of many `points`, neighbours are averaged. A line marks each start that falls among them."""
    parts = np.array_split(np.array(points), min(len(points), MOST_POINTS))
    x, y = np.transpose([part.mean(axis=0) for part in parts])
    axes = _chart("step", title)
    axes.plot(x, y, color=INK, marker="." if len(x) < 60 else None)
    for label, step in starts.items():
        if step < x[-1] and (title != TITLES["reward"] or label == "self-critical"):
            axes.axvline(step, color=STAGE, linestyle=":")
            across = axes.get_xaxis_transform()
            axes.text(step, 0.5, label, transform=across, color=LABEL, rotation=90, va="center")
    return axes


def histogram(difficulties: Sequence[float]) -> str:
    axes = _chart("difficulty", "image-caption pairs")
    axes.hist(difficulties, 40, range=(0, 1), color=INK)
    return as_url(axes)
