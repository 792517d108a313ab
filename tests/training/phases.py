"""Every stage's phase, for a tiny model of either paper."""

from dgcn_jax.config.schema import Config, build
from dgcn_jax.training.data import TrainingData
from dgcn_jax.training.phases.cross_review import assign_folds, reviewers_phase
from dgcn_jax.training.phases.self_critical import self_critical_phase
from dgcn_jax.training.phases.supervised import supervised_phase
from dgcn_jax.training.setup import Setup
from tests.tiny import SEED

SIZES = {"width": 8, "heads": 2, "feedforward": 8, "embedding": 8, "attention_width": 8}
DEPTHS = {"encoder_layers": 0, "decoder_layers": 1, "graph_steps": 2}
PAPERS = {1: {}, 2: {"encoder": "gated_graph", "decoder": "gated_lstm"}}


def tiny_setup(dataset, model=None, folds=3, words="all", in_memory="auto", **devices):
    values = {
        "seed": SEED,
        "data": {"min_word_count": 20, "max_words": 14, "words": words},
        "model": SIZES | DEPTHS | (model or {}),
        "train": {"learning_rate": 0.01, "shapes": 1, "side_by_side": True},
        "curriculum": {"folds": folds, "review_epochs": 2},
        "self_critical": {"epochs": 1, "samples": 3, "temperature": 0.8, "learning_rate": 0.01},
        "input": {"in_memory": in_memory},
        "devices": {"precision": "float32"} | devices,
    }
    config = build(Config, values)
    return Setup(config, TrainingData(dataset, config, None))


def make_phase(setup, kind):
    if kind == "review":
        return reviewers_phase(setup, assign_folds(setup), range(setup.config.curriculum.folds))
    if kind == "self-critical":
        return self_critical_phase(setup, setup.first_params(0), (0,))
    return supervised_phase(setup, None)


def first_step(phase):
    """The state after it, on the devices, and its figures."""
    state, metrics = phase.step(phase.mesh.place(phase.first_state()), phase.batch(0)[0], 0)
    return state, {name: float(value) for name, value in metrics.items()}


def gradient(phase, state):
    """After one step, Adam's first moment is a tenth of the clipped gradient."""
    return {name: 10 * x for name, x in phase.mesh.fetch(state.optimiser[1][0].mu).items()}


def assert_runs_on_accelerators(compiled, *arguments):
    """In bfloat16, with no call to the host. Returns the program for a TPU."""
    traced = compiled.trace(*arguments)
    for platform in ("cuda", "tpu"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "xbf16>" in text
        assert "callback" not in text
    return text
