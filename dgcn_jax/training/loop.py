"""A phase of training, and the one loop that runs any of them."""

import bisect
import contextlib
import dataclasses
import functools
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from dgcn_jax.config.schema import Config
from dgcn_jax.data.batches import prefetch
from dgcn_jax.errors import Interrupted
from dgcn_jax.runtime import hosts
from dgcn_jax.runtime.mesh import Mesh
from dgcn_jax.runtime.stacking import unstacked
from dgcn_jax.storage.files import Workdir
from dgcn_jax.training.checkpoints import Checkpoints, Progress
from dgcn_jax.training.metrics import Callback, MetricWriter, StepMetrics
from dgcn_jax.training.setup import Validated
from dgcn_jax.training.step import Loss, Metrics, Optimiser, State, make_update
from dgcn_jax.types import Params
from dgcn_jax.values import PhaseId

log = logging.getLogger(__name__)

POLL_STEPS, POLL_LAG = 10, 2
"""How often several hosts vote on saving and stopping, and how many steps later they count."""
PROFILED_STEPS = range(20, 25)
"""Counted from a phase's start or restart, and so past most of its compilations."""
TIMED_STEPS = 10
SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclasses.dataclass(frozen=True)
class Span:
    """Steps that end in a validation: a curriculum stage, or an epoch."""

    name: str
    end: int
    competes: bool = True
    """Whether its model may be kept as the best, and its score may stop the phase."""


@dataclasses.dataclass(frozen=True)
class Phase:
    """A stretch of training with one optimiser, one step count and its own checkpoints."""

    name: PhaseId
    spans: Sequence[Span]
    batch: Callable[[int], tuple[Any, int]]
    """From a step to its batch, on the devices, and the number of images in it."""
    params: Params
    """The weights to start from, on the host."""
    loss: Loss
    optimiser: Optimiser
    mesh: Mesh
    seed: np.ndarray
    """The data of a random key, or of one for each stacked model."""
    validate: Callable[[Params], Validated | None] = lambda _: None
    by_loss: bool = False
    """Whether the best weights are those with the lowest validation loss, whatever their CIDEr."""
    patience: int = sys.maxsize
    frozen: Params = dataclasses.field(default_factory=dict)
    """Weights on the devices that all stacked models share. They are never trained or saved."""
    before: Callable[[], None] = lambda: None
    """Work that its batches need, and that a finished phase is spared."""
    complete: Callable[[Params, Any, Any, np.int32], Any] | None = None
    """From the weights, a batch, the seed and the step to the batch that the loss takes."""

    def first_state(self) -> State:
        """On the host. Adam's moments and counts all begin at zero."""
        init = self.optimiser.transform.init
        shapes = jax.eval_shape(jax.vmap(init) if self.mesh.models else init, self.params)
        return State(self.params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))

    @functools.cached_property
    def update(self) -> jax.stages.Wrapped:
        return make_update(self.loss, self.optimiser, self.mesh)

    @functools.cached_property
    def _seed(self) -> Any:
        return self.mesh.place(self.seed)

    def arguments(self, state: State, batch: Any, step: int) -> tuple:
        if self.complete:
            batch = self.complete(state.params | self.frozen, batch, self._seed, np.int32(step))
        return state, batch, self._seed, np.int32(step), self.frozen

    def step(self, state: State, batch: Any, step: int) -> tuple[State, Metrics]:
        """Uses up `state`."""
        return self.update(*self.arguments(state, batch, step))


@dataclasses.dataclass(frozen=True)
class Outcome:
    params: Params
    """The weights that validated best or, with no validation, the last."""
    progress: Progress


def run_phase(
    phase: Phase, workdir: Workdir, config: Config, callback: Callback | None = None
) -> Outcome:
    """Trains from the phase's newest checkpoint or, with none, from its start."""
    run = _Run(phase, workdir, config)
    if not run.finished:
        phase.before()
        run.train(callback)
    return Outcome(run.best or run.state.params, run.progress)


def time_left(times: Sequence[float], steps: int) -> str | None:
    """From the clock at the start and after each of the first steps, once it is worth saying.

    The median leaves out those that compiled.
    """
    if len(times) <= TIMED_STEPS:
        return None
    minutes = round(float(np.median(np.diff(times))) * steps / 60)
    return f"{steps:,} more steps take about {minutes:,} minutes." if minutes > 1 else None


def _timed(batches: Iterator[Any]) -> Iterator[tuple[Any, float]]:
    asked = time.perf_counter()
    for batch in batches:
        yield batch, time.perf_counter() - asked
        asked = time.perf_counter()


class _Run:
    def __init__(self, phase: Phase, workdir: Workdir, config: Config) -> None:
        self._phase, self._workdir, self._config = phase, workdir, config
        self._ends = [span.end for span in phase.spans]
        self._checkpoints, self._metrics = Checkpoints(workdir, phase.name), StepMetrics(phase.name)
        # Reviewers are never validated, so they keep no best weights beside their last.
        first: dict[str, Any] = {
            "state": phase.first_state(),
            "best": {} if phase.mesh.models else phase.params,
        }
        stored, self.progress = self._checkpoints.restore(first) or (first, Progress())
        self.state: Any = stored["state"]
        self.best: Params = stored["best"]
        self._saved_at = time.monotonic()
        self._ballot: Callable[[], list[int]] | None = None

    @property
    def finished(self) -> bool:
        return self.progress.step >= self._ends[-1] or self.progress.stale >= self._phase.patience

    def train(self, callback: Callback | None) -> None:
        phase, progress, start = self._phase, self.progress, self.progress.step
        if start:
            log.info(f"Resuming {phase.name} at step {start:,}.")
        self.state = phase.mesh.place(self.state)
        with contextlib.ExitStack() as stack:
            received = stack.enter_context(deferred_signals())
            stack.callback(self._checkpoints.wait)
            batches = prefetch(
                phase.batch, range(start, self._ends[-1]), self._config.input.workers
            )
            stack.enter_context(contextlib.closing(batches))
            writer = MetricWriter(self._workdir.path, str(phase.name), start, callback)
            writer.describe(self._config)
            stack.callback(writer.close)
            quiet, hidden = 0.2 if sys.stderr.isatty() else 15, not log.isEnabledFor(logging.INFO)
            bar = tqdm(
                total=self._ends[-1], initial=start, unit="step", mininterval=quiet, disable=hidden
            )
            stack.enter_context(bar)
            trace = stack.enter_context(contextlib.ExitStack())

            self._metrics.restart()
            times = [time.perf_counter()]
            for (batch, images), waited in _timed(batches):
                self._profile(trace, progress.step - start)
                span = phase.spans[bisect.bisect(self._ends, progress.step)]
                self.state, metrics = phase.step(self.state, batch, progress.step)
                progress.step += 1
                self._metrics.add(progress.step, metrics, images, waited)
                if len(times) <= TIMED_STEPS:
                    times.append(time.perf_counter())
                    if estimate := time_left(times, self._ends[-1] - progress.step):
                        log.info(f"{phase.name}: {estimate}")
                bar.set_description(span.name, refresh=False)
                bar.update()
                if progress.step == span.end or progress.step % self._config.log.every_steps == 0:
                    bar.set_postfix_str(self._record(span, writer), refresh=False)
                self._save_if_due(span, received)
                if progress.stale >= phase.patience:
                    score = "loss" if phase.by_loss else "CIDEr"
                    log.info(
                        f"Stopping early: no better {score} since step {progress.best_step:,}."
                    )
                    break
        self.state = phase.mesh.fetch(self.state._replace(optimiser=None))

    def _profile(self, trace: contextlib.ExitStack, steps_taken: int) -> None:
        if self._config.log.profile and steps_taken in (PROFILED_STEPS.start, PROFILED_STEPS.stop):
            self._metrics.check()
            trace.close()
            if steps_taken in PROFILED_STEPS:
                folder = self._workdir.path / "tensorboard" / str(self._phase.name)
                trace.enter_context(jax.profiler.trace(folder))

    def _record(self, span: Span, writer: MetricWriter) -> str:
        """Logs the steps since the last record, and validates if `span` ends here."""
        values = self._metrics.means()
        shown = "reward" if "reward" in values else "loss"
        status = f"{shown} {values[shown]:.3f}, {values['images_per_second']:.0f} images/s"
        found = None
        if self.progress.step == span.end and self.best:
            found = self._phase.validate(unstacked(self.state.model))
            score = None
            if found:
                score = -found.loss if self._phase.by_loss else found.cider
                values |= {"val_CIDEr": found.cider, "val_loss": found.loss}
                shown = f"loss {found.loss:.3f}" if self._phase.by_loss else f"CIDEr {score:.1f}"
                log.info(f"{span.name}: {status}, validation {shown}")
            if span.competes and _improves(self.progress, score):
                self.best = self._phase.mesh.fetch(self.state.model)
        writer.write(span.name, self.progress.step, values, found.samples if found else ())
        self._metrics.restart()
        return status

    def _save_if_due(self, span: Span, received: Callable[[], int]) -> None:
        step, config = self.progress.step, self._config.log
        self._checkpoints.check()
        due = step == span.end and span.competes
        due |= bool(config.checkpoint_steps) and step % config.checkpoint_steps == 0
        late = time.monotonic() - self._saved_at >= 60 * config.checkpoint_minutes
        votes = [0, 0]
        if hosts.count() == 1 or due:
            votes, self._ballot = hosts.highest([late, received()])(), None
        elif step % POLL_STEPS == 0:
            self._ballot = hosts.highest([late, received()])
        elif step % POLL_STEPS == POLL_LAG and self._ballot:
            votes, self._ballot = self._ballot(), None
        due, stop = due or bool(votes[0]), votes[1]
        if due or stop:
            self._metrics.check()
            tree = {"state": self._phase.mesh.fetch(self.state), "best": self.best}
            self._checkpoints.save(tree, self.progress)
            self._saved_at = time.monotonic()
        if stop:
            hosts.on_leader(self._checkpoints.wait)
            log.info(f"Saved {self._phase.name} at step {step:,}.")
            raise Interrupted(stop, by_all_hosts=True)


def _improves(progress: Progress, score: float | None) -> bool:
    """Records a validation, and says whether its model is now the one to keep. A tie wins."""
    if score is None or progress.best_score is None or score >= progress.best_score:
        progress.best_step, progress.best_score, progress.stale = progress.step, score, 0
        return True
    progress.stale += 1
    return False


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Holds SIGTERM and Ctrl-C back until the work is saved. A second Ctrl-C does not wait.

    Yields a function that gives the signal received, or 0.
    """
    received = 0

    def note(number: int, _: object) -> None:
        nonlocal received
        if number == received == signal.SIGINT:
            raise Interrupted(number)
        received = number

    # Python hands signals to the main thread alone.
    heard = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in heard}
    try:
        yield lambda: received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:
        raise Interrupted(received)
