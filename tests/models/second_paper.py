"""Paper 2's equations and paper 1's LSTM decoder in slow NumPy, a node and a word at a time."""

import numpy as np

from tests.models.paper import linear, relu, softmax


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def parts(p, name, count):
    """A fused layer as the separate matrices and biases that the paper writes."""
    kernels = np.split(p[f"{name}.kernel"].T.astype(float), count, axis=1)
    return kernels, np.split(p.get(f"{name}.bias", np.zeros(count)), count)


def first_hidden(p, features):
    """Eq. 7 and 8."""
    v = (features - p["feature_mean"]) / p["feature_spread"]
    return relu(np.tanh(linear(p, "encoder.project", v)))


def adjacency(p, h, edges):
    """Eq. 6, or the fixed graphs of Table 4."""
    side, a = round(len(h) ** 0.5), np.zeros((len(h), len(h)))
    for i, j in np.ndindex(a.shape):
        rows, columns = abs(i // side - j // side), abs(i % side - j % side)
        if i == j:
            continue
        if edges == "learned":
            a[i, j] = sigmoid(linear(p, "encoder.relate.edge", abs(h[i] - h[j])))[0]
        else:
            a[i, j] = {
                "uniform": 1,
                "grid4": rows + columns == 1,
                "grid8": max(rows, columns) == 1,
            }[edges]
    return a


def gated_graph(p, config, h):
    a, name = adjacency(p, h, config.edges), "encoder.relate"
    (w_z, w_r, w_h), (b_z, b_r, b_h) = parts(p, f"{name}.from_message", 3)
    (u_z, u_r), _ = parts(p, f"{name}.gates", 2)
    combine = np.mean if config.aggregation == "mean" else np.sum
    for _ in range(config.graph_steps):
        updated = []
        for node, own in enumerate(h):
            sent = [
                a[d, node] * linear(p, f"{name}.message", h[d]) for d in np.flatnonzero(a[:, node])
            ]
            x = combine(sent, axis=0)  # Eq. 9
            z = sigmoid(x @ w_z + own @ u_z + b_z)  # Eq. 10
            r = sigmoid(x @ w_r + own @ u_r + b_r)  # Eq. 11
            candidate = np.tanh(
                x @ w_h + (r * own) @ p[f"{name}.candidate.kernel"].T + b_h
            )  # Eq. 12
            updated.append((1 - z) * own + z * candidate)  # Eq. 13
        h = np.array(updated)
    return h


def encode(p, config, features):
    h = first_hidden(p, features)
    if config.edges == "none":
        return h
    related = gated_graph(p, config, h)
    return linear(p, "encoder.join", np.hstack([related, h])) if config.raw_features else related


def lstm(gates, cell):
    i, f, o, candidate = np.split(gates, 4)
    cell = sigmoid(i) * np.tanh(candidate) + sigmoid(f) * cell
    return sigmoid(o) * np.tanh(cell), cell


def attend(p, regions, query):
    """Eq. 14 and 15."""
    name = "decoder.cell.attention"
    hidden = [
        np.tanh(linear(p, f"{name}.key", r) + linear(p, f"{name}.query", query)) for r in regions
    ]
    return softmax(np.array([linear(p, f"{name}.score", x)[0] for x in hidden]))


def embed(p, token):
    table = p["decoder.words.table"]
    return table[token] * table.shape[1] ** 0.5


def predict(p, h):
    """Eq. 27."""
    return softmax(linear(p, "decoder.words.output", h) + p["decoder.words.bias"])


def visual_gated(p, config, regions, tokens):
    """Each next word's probabilities, the weights used, and the fresh weights of eq. 15."""
    w, b = parts(p, "decoder.cell.word", 5)
    u, _ = parts(p, "decoder.cell.hidden", 5)
    big_m, _ = parts(p, "decoder.cell.visual", 4)
    h = m = seen = seen_cell = np.zeros(config.width)
    blended, steps = np.full(len(regions), 1 / len(regions)), []
    for x in (embed(p, token) for token in tokens):
        if config.context_attention:
            fresh = attend(p, regions, np.concatenate([h, seen]))
            k = sigmoid(linear(p, "decoder.cell.context.blend", h))  # Eq. 16
            blended = k * fresh + (1 - k) * blended  # Eq. 17
        else:
            blended = fresh = attend(p, regions, h)
        v = sum(weight * region for weight, region in zip(blended, regions, strict=True))  # Eq. 18
        if config.context_attention:
            gates = linear(p, "decoder.cell.context.remember", np.concatenate([v, seen]))
            seen, seen_cell = lstm(gates, seen_cell)  # Eq. 19
        g = sigmoid(x @ w[0] + h @ u[0] + b[0])  # Eq. 20
        i, f, o, new = (x @ w[n] + h @ u[n] + g * (v @ big_m[n - 1]) + b[n] for n in range(1, 5))
        m = sigmoid(i) * np.tanh(new) + sigmoid(f) * m  # Eq. 21, 22, 24 and 25
        h = sigmoid(o) * np.tanh(m)  # Eq. 23 and 26
        steps.append((predict(p, h), blended, fresh))
    return map(np.array, zip(*steps, strict=True))


def top_down(p, config, regions, tokens):
    h1 = c1 = h2 = c2 = np.zeros(config.width)
    image, steps = linear(p, "decoder.cell.image", regions.mean(axis=0)), []
    for token in tokens:
        before = linear(p, "decoder.cell.looking", np.concatenate([h2, h1]))
        h1, c1 = lstm(linear(p, "decoder.cell.word", embed(p, token)) + image + before, c1)
        weights = attend(p, regions, h1)
        h2, c2 = lstm(
            linear(p, "decoder.cell.speaking", np.concatenate([weights @ regions, h1, h2])), c2
        )
        steps.append((predict(p, h2), weights, weights))
    return map(np.array, zip(*steps, strict=True))
