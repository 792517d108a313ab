"""A caption's attention as a Matplotlib figure."""

import textwrap

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from dgcn_jax.captioning.explanation import Explanation

COLUMNS, PANEL_INCHES, PIXELS = 6, 2.0, 256
MOST_WORDS, MOST_BOXES = 60, 100
DARKEST = 0.8


def _shade(boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A black veil, as RGBA, that is thinnest over the most attended box. Boxes are shares."""
    light = np.zeros((PIXELS, PIXELS))
    for (left, top, right, bottom), weight in zip(
        (boxes.clip(0, 1) * PIXELS).round().astype(int), weights, strict=True
    ):
        patch = light[top:bottom, left:right]
        np.maximum(patch, weight / weights.max(), out=patch)
    return np.dstack([np.zeros((PIXELS, PIXELS, 3)), DARKEST * (1 - light)])


def attention_figure(explanation: Explanation, photo: Image.Image | None) -> Figure:
    """The photo, and then a panel for each word. With no photo, the boxes stand in for it."""
    photo = photo if explanation.placed else None
    words, (width, height) = explanation.words[:MOST_WORDS], explanation.size
    boxes = explanation.boxes / (width, height, width, height)
    rows, columns = -(-(len(words) + 1) // COLUMNS), min(len(words) + 1, COLUMNS)
    aspect = float(np.clip(height / width, 0.25, 2))
    figure = Figure(
        (columns * PANEL_INCHES, rows * (PANEL_INCHES * aspect + 0.4) + 0.5), layout="constrained"
    )
    figure.suptitle(textwrap.fill(explanation.caption, 18 * columns), parse_math=False)
    backdrop = np.asarray(photo.resize((PIXELS, PIXELS))) if photo else np.full((1, 1, 3), 0.95)
    for panel, title in enumerate(["", *words]):
        axes = figure.add_subplot(rows, columns, panel + 1)
        axes.set_title(title, parse_math=False)
        axes.set_axis_off()
        axes.imshow(backdrop, extent=(0, 1, 1, 0), aspect=aspect)
        for left, top, right, bottom in () if photo else boxes[:MOST_BOXES]:
            axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, lw=0.5))
        if panel:
            veil = _shade(boxes, explanation.attention[panel - 1])
            axes.imshow(veil, extent=(0, 1, 1, 0), aspect=aspect, zorder=2)
    return figure
