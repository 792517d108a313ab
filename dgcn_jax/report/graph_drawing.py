"""What the report and the figures show of an image's graph. All of its edges would hide it."""

from typing import NamedTuple

import numpy as np

from dgcn_jax.captioning.explanation import Graph
from dgcn_jax.models.encoders.spatial import LABEL_NAMES, SELF
from dgcn_jax.values import WHOLE_PHOTO

EDGES_OF_A_CELL, MOST_EDGES = 4, 200
EDGES_OF_AN_OBJECT, MOST_NAMES = 2, 8


class Name(NamedTuple):
    box: list[float]
    text: str


class Edge(NamedTuple):
    start: list[float]
    end: list[float]
    name: str
    """A spatial label says where the start lies, seen from the end."""
    strength: float


def _shown(graph: Graph) -> np.ndarray:
    """Small objects' names would hide each other. The whole photo is related to all."""
    if not graph.labels:
        return np.arange(len(graph.boxes))
    largest = np.argsort(-(graph.boxes[:, 2:] - graph.boxes[:, :2]).prod(axis=1), kind="stable")
    return largest[np.array(graph.labels)[largest] != WHOLE_PHOTO][:MOST_NAMES]


def names(graph: Graph) -> list[Name]:
    """A grid's cells have none."""
    shown = _shown(graph) if graph.labels else ()
    return [Name(graph.boxes[n].tolist(), graph.labels[n]) for n in shown]


def main_edges(graph: Graph) -> list[Edge]:
    """Each region's strongest or, of equal ones, its shortest."""
    if graph.edges is None:
        return []
    shown, labelled = _shown(graph), graph.edges.dtype.kind == "i"
    edges, centres = graph.edges[np.ix_(shown, shown)], graph.boxes[shown].reshape(-1, 2, 2).mean(1)
    weights, chosen = (edges < SELF if labelled else edges).astype(float), {}
    for receiver, row in enumerate(weights):
        distance = np.linalg.norm(centres - centres[receiver], axis=1)
        nearest = np.lexsort((distance, -row))
        for sender in nearest[: EDGES_OF_AN_OBJECT if graph.labels else EDGES_OF_A_CELL]:
            if row[sender] > 0:
                chosen[min(receiver, sender), max(receiver, sender)] = row[sender]
    return [
        Edge(
            centres[b].tolist(),
            centres[a].tolist(),
            LABEL_NAMES[edges[a, b]] if labelled else f"{chosen[a, b]:.2f}",
            chosen[a, b] / weights.max(),
        )
        for a, b in sorted(chosen, key=lambda pair: -chosen[pair])[:MOST_EDGES]
    ]
