"""Dual-GCN's equations in slow NumPy, one image and one caption at a time."""

import math

import numpy as np

from dgcn_jax.models.encoders.spatial import COVER, INSIDE, NO_EDGE, OVERLAP, SELF


def label(receiver, sender, size):
    def contains(outer, inner):
        return all(outer[:2] < inner[:2]) and all(outer[2:] > inner[2:])

    def area(x1, y1, x2, y2):
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    if contains(receiver, sender):
        return INSIDE
    if contains(sender, receiver):
        return COVER
    both = area(*np.maximum(receiver, sender)[:2], *np.minimum(receiver, sender)[2:])
    if both / (area(*receiver) + area(*sender) - both) >= 0.5:
        return OVERLAP
    dx, dy = (sender[:2] + sender[2:]) / 2 - (receiver[:2] + receiver[2:]) / 2
    if math.hypot(dx, dy) >= math.hypot(*size) / 2:
        return NO_EDGE
    return int((math.degrees(math.atan2(dy, dx)) + 22.5) % 360 // 45)


def labels(boxes, size):
    count = range(len(boxes))
    return [[SELF if i == j else label(boxes[i], boxes[j], size) for j in count] for i in count]


def linear(p, name, x):
    return x @ p[f"{name}.kernel"].T.astype(float) + p.get(f"{name}.bias", 0)


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    weights = np.exp(x - x.max())
    return weights / weights.sum()


def object_graph(p, name, v, boxes, size, combine):
    """Eq. 1."""
    if f"{name}.gain" in p:  # Ours.
        matrices = [p[f"{name}.shared.kernel"].T @ np.diag(gain) for gain in p[f"{name}.gain"]]
    else:
        matrices = np.split(p[f"{name}.by_label.kernel"].T, SELF, axis=1)
    result = []
    for i, row in enumerate(labels(boxes, size)):
        messages = [
            v[j] @ matrices[kind] + p[f"{name}.bias"][kind]
            for j, kind in enumerate(row)
            if kind not in (SELF, NO_EDGE)
        ]
        if f"{name}.edge_gate.kernel" in p:  # Ours, after Yao et al.
            edges = [(j, kind) for j, kind in enumerate(row) if kind not in (SELF, NO_EDGE)]
            scores = [linear(p, f"{name}.edge_gate", v[j])[kind] for j, kind in edges]
            messages = [m / (1 + np.exp(-x)) for m, x in zip(messages, scores, strict=True)]
        heard = combine(messages, axis=0) if messages else 0
        result.append(relu(linear(p, f"{name}.own", v[i]) + heard))
    return np.array(result)


def image_graph(p, name, regions, neighbours, combine):
    """Eq. 2 and 4."""
    nodes = [regions.mean(axis=0), *neighbours]
    return relu(combine([linear(p, f"{name}.transform", node) for node in nodes], axis=0))


def attention(p, name, x, source, heads, causal=False):
    """Eq. 6."""
    q, k, v = (
        np.split(linear(p, f"{name}.{part}", y), heads, axis=1)
        for part, y in (("query", x), ("key", source), ("value", source))
    )
    rows = []
    for t in range(len(x)):
        seen = slice(t + 1 if causal else None)
        weights = [softmax(k[h][seen] @ q[h][t] / math.sqrt(len(q[h][t]))) for h in range(heads)]
        rows.append(np.concatenate([weights[h] @ v[h][seen] for h in range(heads)]))
    return linear(p, f"{name}.output", np.array(rows))


def add_norm(p, name, x, y):
    """Eq. 7 and 9."""
    z = x + y
    z = (z - z.mean(axis=1, keepdims=True)) / np.sqrt(z.var(axis=1, keepdims=True) + 1e-5)
    return z * p[f"{name}.scale"] + p[f"{name}.bias"]


def feedforward(p, name, x):
    y = linear(p, f"{name}.contract", relu(linear(p, f"{name}.expand", x)))
    return add_norm(p, f"{name}.norm", x, y)


def encode(p, config, regions, boxes, size, neighbours):
    """Eq. 1 to 7."""
    regions, neighbours = (
        (x.astype(float) - p["feature_mean"]) / p["feature_spread"] for x in (regions, neighbours)
    )
    combine = {"mean": np.mean, "sum": np.sum}[config.aggregation]
    objects, image = [[]], []
    if config.object_input != "none":
        objects = relu(linear(p, "encoder.project", regions))
    if config.object_input == "graph":
        related = object_graph(p, "encoder.object_graph", objects, boxes, size, combine)
        gain = p.get("encoder.object_gate.gain")
        objects = related if gain is None else objects + gain * related
    if config.image_input != "none":
        others = neighbours if config.image_input == "graph" else []
        image = image_graph(p, "encoder.image_graph", regions, others, combine)
        image *= p.get("encoder.image_gate.gain", 1)
    u = linear(p, "encoder.join", np.array([np.concatenate([v, image]) for v in objects]))
    for n in range(config.encoder_layers):
        name = f"encoder.layers.{n}"
        u = add_norm(p, f"{name}.norm", u, attention(p, f"{name}.attention", u, u, config.heads))
        u = feedforward(p, f"{name}.feedforward", u)
    return u


def decode(p, config, memory, tokens):
    """Eq. 8 to 10: each next word's probabilities."""
    q = p["decoder.words.table"][tokens] * math.sqrt(config.embedding)
    q = linear(p, "decoder.project", q)
    for t in range(len(tokens)):
        for i in range(0, config.width, 2):
            q[t, i] += math.sin(t / 10_000 ** (i / config.width))
            q[t, i + 1] += math.cos(t / 10_000 ** (i / config.width))
    for n in range(config.decoder_layers):
        name = f"decoder.layers.{n}"
        words = attention(p, f"{name}.words", q, q, config.heads, causal=True)
        q = add_norm(p, f"{name}.words_norm", q, words)
        regions = attention(p, f"{name}.regions", q, memory, config.heads)
        q = feedforward(p, f"{name}.feedforward", add_norm(p, f"{name}.regions_norm", q, regions))
    if config.tied_embeddings:
        logits = linear(p, "decoder.words.fit", q) @ p["decoder.words.table"].T
    else:
        logits = linear(p, "decoder.words.output", q)
    return np.array([softmax(row) for row in logits + p["decoder.words.bias"]])
