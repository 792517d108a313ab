"""Training, beam search and the self-critical step of the paper's transformer, beside the peer."""

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.flops import training_flops
from benchmarks.peer import Peer
from benchmarks.setups import set_up
from benchmarks.timing import Task, race, stepping
from dgcn_jax.config.schema import LogConfig
from dgcn_jax.data.store import Dataset
from dgcn_jax.metrics.scores import Scorer
from dgcn_jax.runtime import bfloat16
from dgcn_jax.storage.files import Workdir
from dgcn_jax.training.loop import Phase, Span, run_phase
from dgcn_jax.training.phases.self_critical import self_critical_phase
from dgcn_jax.training.phases.supervised import supervised_phase
from dgcn_jax.training.setup import Setup
from dgcn_jax.types import END, Batch

BEAM, BEAM_STEPS = 5, 20
Figures = dict[str, float]


def _captions(batch: Batch) -> list[np.ndarray]:
    rows = zip(*map(np.asarray, (batch.text.targets, batch.text.caption)), strict=True)
    return [targets[caption == n] for targets, caption in rows for n in range(1, caption.max() + 1)]


@dataclasses.dataclass
class Contest:
    dataset: Dataset
    images: int
    """In a batch."""
    steps: int
    """Batches in a timed round of training."""
    rounds: int
    compile_peer: bool

    def _setup(self, variant: str, **fields: Any) -> Setup:
        fields |= {
            "data.min_word_count": 1,
            "self_critical.learning_rate": 0.0,
        }
        fields |= {
            f"{stage}.batch_images": self.images for stage in ("train", "self_critical", "decode")
        }
        return set_up("dual_gcn:paper", self.dataset, fields, variant)

    @functools.cached_property
    def plain(self) -> Setup:
        return self._setup("F_obj")

    @functools.cached_property
    def phase(self) -> Phase:
        return supervised_phase(self.plain, None)

    @functools.cached_property
    def peers(self) -> dict[str, Peer]:
        """Its forms, of which the fastest counts. On a GPU, float32 has no chance."""
        on_gpu, shape = jax.default_backend() == "gpu", self.plain.architecture
        types = {bfloat16.on_device()} if on_gpu else {False, bfloat16.on_device()}
        return {
            f"peer{', compiled' * compiled}{', bfloat16' * rounded}": Peer(
                shape.config, shape.sizes, on_gpu, compiled, rounded
            )
            for compiled, rounded in itertools.product({False, self.compile_peer}, types)
        }

    def _race(
        self, name: str, ours: Task, theirs: Callable[[Peer], object], images: int
    ) -> Figures:
        tasks = {form: functools.partial(theirs, peer) for form, peer in self.peers.items()}
        own, *others = race({name: ours, **tasks}, self.rounds).values()
        best = min(others, key=lambda timing: timing.seconds)
        return {
            f"{name}_images_per_second": images / own.seconds,
            f"{name}_peer_images_per_second": images / best.seconds,
            f"{name}_ratio": best.seconds / own.seconds,
            f"{name}_compile_seconds": own.compile_seconds,
        }

    @property
    def _peer(self) -> Peer:
        return next(iter(self.peers.values()))

    def matrix_rate(self) -> float:
        """Operations a second in one large product, in the type that the model computes in."""
        side = 2048 if jax.default_backend() == "cpu" else 8192
        matrix = jnp.asarray(
            np.random.default_rng(0).standard_normal((side, side), np.float32),
            self.plain.architecture.dtype,
        )
        product = jax.jit(lambda x: x @ x @ x @ x @ x)
        task = {"matrix products": lambda: product(matrix).block_until_ready()}
        return 4 * 2 * side**3 / race(task, self.rounds)["matrix products"].seconds

    def training(self) -> Figures:
        batches, peer = [self.phase.batch(step)[0] for step in range(self.steps)], self._peer
        theirs = [
            (peer.features(np.asarray(b.images.features)), peer.targets(_captions(b)))
            for b in batches
        ]
        images, shape = self.images * self.steps, self.plain.architecture
        ours = stepping(self.phase, batches)
        figures = self._race("train", ours, lambda peer: peer.train(theirs), images)
        lengths = (list(map(len, _captions(batch))) for batch in batches)
        flops = sum(training_flops(shape.config, shape.sizes, self.images, x) for x in lengths)
        useful, rate = flops / images * figures["train_images_per_second"], self.matrix_rate()
        return figures | {"matrix_gflops": rate / 1e9, "matrix_rate_share": useful / rate}

    def input_wait(self) -> Figures:
        """The share of training's time in which the next batch was late, in the real loop."""
        steps, config = 10 * self.steps, self.plain.config
        config = dataclasses.replace(config, log=LogConfig(every_steps=steps // 2))
        phase = dataclasses.replace(self.phase, spans=[Span("Timed", steps, False)])
        records: list[dict[str, Any]] = []
        with tempfile.TemporaryDirectory() as scratch:
            run_phase(phase, Workdir(Path(scratch)), config, records.append)
        return {"input_wait": records[-1]["input_wait"]}

    def _with_end_bias(self, bias: float) -> dict[str, np.ndarray]:
        """Untrained models end a caption at random, as often as this bias makes them."""
        for peer in self.peers.values():
            peer.bart.final_logits_bias[0, END] = bias
        biases = np.where(np.arange(self.plain.architecture.sizes.vocab_size) == END, bias, 0)
        return self.phase.params | {"decoder.words.bias": biases.astype(np.float32)}

    def beam(self) -> Figures:
        generator, images = self.plain.generator, self.phase.batch(0)[0].images
        inputs = [(generator.place(self._with_end_bias(-1e4)), images)]
        features = self._peer.features(np.asarray(images.features))
        return self._race(
            "beam",
            lambda: np.asarray(generator.best(inputs, BEAM_STEPS, BEAM)),
            lambda peer: peer.beam(features, BEAM, BEAM_STEPS),
            self.images,
        )

    def self_critical(self) -> Figures:
        setup, samples = self.plain, self.plain.config.self_critical.samples
        # About one token in eleven is then an end, as in COCO's captions.
        params = self._with_end_bias(np.log(len(setup.data.tokenizer) / 10))
        phase, words = self_critical_phase(setup, params, (0,)), setup.data.tokenizer.ptb_tokens
        images, places = batch = phase.batch(0)[0]
        texts = [self.dataset.examples[index].captions for index in setup.data.images[places]]
        scorer = Scorer([references for references in texts for _ in range(samples)])
        features = self._peer.features(np.asarray(images.features))

        def reward(drawn: np.ndarray) -> np.ndarray:
            return scorer.cider_by_image([" ".join(words(tokens)) for tokens in drawn])

        return self._race(
            "self_critical",
            stepping(phase, [batch]),
            lambda peer: peer.self_critical(features, samples, setup.length, reward),
            self.images,
        )
