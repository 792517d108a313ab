"""A caption's graphs and attention as a Matplotlib figure."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from dgcn_jax.captioning.explanation import Explanation, Graph
from dgcn_jax.report.graph_drawing import main_edges, names

COLUMNS, PANEL_INCHES, PIXELS = 6, 2.0, 256
GRAPH_ROWS, NEIGHBOUR_ROWS = 3, 3
"""The graphs are as high as so many words' panels, and as so many neighbours."""
MOST_WORDS, MOST_BOXES = 60, 100
DARKEST = 0.8
BOX_COLOUR, EDGE_COLOUR = "#ffb000", "#00c2e0"


def _shade(boxes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A black veil, as RGBA, that is thinnest over the most attended box. Boxes are shares."""
    light = np.zeros((PIXELS, PIXELS))
    for (left, top, right, bottom), weight in zip(
        (boxes.clip(0, 1) * PIXELS).round().astype(int), weights, strict=True
    ):
        patch = light[top:bottom, left:right]
        np.maximum(patch, weight / weights.max(), out=patch)
    return np.dstack([np.zeros((PIXELS, PIXELS, 3)), DARKEST * (1 - light)])


def _outline(axes: Axes, box: Sequence[float], **style: Any) -> None:
    left, top, right, bottom = box
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, **style))


def _tag(axes: Axes, place: Sequence[float], text: str, colour: str, **style: Any) -> None:
    ground = {"facecolor": colour, "linewidth": 0, "pad": 1.5}
    axes.text(place[0], place[1], text[:40], bbox=ground, clip_on=True, parse_math=False, **style)


def _draw_graph(axes: Axes, graph: Graph) -> None:
    """A grid's edges go without their labels, which are the same in every photo."""
    for edge in main_edges(graph):
        style = {"color": EDGE_COLOUR, "alpha": edge.strength, "linewidth": 1.5}
        head = {"arrowstyle": "-|>" if graph.labels else "-"}
        axes.annotate("", edge.end, edge.start, arrowprops=style | head)  # type: ignore[arg-type]
        if graph.labels:
            middle = np.mean([edge.start, edge.end], axis=0)
            _tag(axes, middle, edge.name, EDGE_COLOUR, ha="center", va="center", size=8, zorder=4)
    for box, text in names(graph):
        _outline(axes, box, color=BOX_COLOUR, linewidth=1.5)
        _tag(axes, box[:2], text, BOX_COLOUR, va="top", zorder=5)


def _draw_neighbours(axes: Axes, used: int, photos: Sequence[Image.Image], aspect: float) -> None:
    """In columns, to the right of the photo."""
    high = 1 / NEIGHBOUR_ROWS
    wide, gap = aspect * high, 0.03
    for number, photo in enumerate(photos):
        column, row = divmod(number, NEIGHBOUR_ROWS)
        left, top = 1 + gap + column * wide, row * high
        square = ImageOps.expand(ImageOps.fit(photo, (PIXELS, PIXELS)), 4, "white")
        axes.imshow(square, extent=(left, left + wide, top + high, top), aspect=aspect)
    axes.set(xlim=(0, 1 + gap + wide * -(-len(photos) // NEIGHBOUR_ROWS)), ylim=(1, 0))
    absent = f". The photos of {used - len(photos)} are not at hand" * (len(photos) < used)
    axes.set_title(f"{used} similar training photos were used{absent}", loc="right", size=10)


def explanation_figure(
    explanation: Explanation, photo: Image.Image | None, neighbours: Sequence[Image.Image] = ()
) -> Figure:
    """The photo with the graphs, and then a panel for each word. With no photo, boxes stand in."""
    photo = photo if explanation.placed else None
    words, graph = explanation.words[:MOST_WORDS], explanation.graph
    has_graphs = bool(graph.labels or graph.edges is not None or explanation.neighbours)
    first = GRAPH_ROWS * COLUMNS if has_graphs else 1  # The panels that the photo takes.
    rows, columns = -(-(first + len(words)) // COLUMNS), min(first + len(words), COLUMNS)
    aspect = float(np.clip(explanation.size[1] / explanation.size[0], 0.25, 2))
    figure = Figure(
        (columns * PANEL_INCHES, rows * (PANEL_INCHES * aspect + 0.4) + 0.5), layout="constrained"
    )
    figure.suptitle(textwrap.fill(explanation.caption, 18 * columns), parse_math=False)

    def panel(place: int | tuple[int, int], title: str, pixels: int) -> Axes:
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(title, parse_math=False)
        axes.set_axis_off()
        backdrop = np.asarray(photo.resize((pixels, pixels))) if photo else np.full((1, 1, 3), 0.95)
        axes.imshow(backdrop, extent=(0, 1, 1, 0), aspect=aspect)
        for box in () if photo else explanation.boxes[:MOST_BOXES]:
            _outline(axes, box, linewidth=0.5)
        return axes

    _draw_graph(whole := panel((1, first), "", GRAPH_ROWS * PIXELS), graph)
    if explanation.neighbours:
        _draw_neighbours(whole, len(explanation.neighbours), neighbours, aspect)
    for place, (word, weights) in enumerate(zip(words, explanation.attention, strict=False), first):
        veil = _shade(explanation.boxes, weights)
        panel(place + 1, word, PIXELS).imshow(veil, extent=(0, 1, 1, 0), aspect=aspect, zorder=2)
    return figure
