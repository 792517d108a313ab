"""Averages of the steps' figures. They are read one step late, so the device never waits."""

import time

import jax
import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.training.step import Metrics
from dgcn_jax.values import PhaseId


class StepMetrics:
    def __init__(self, phase: PhaseId) -> None:
        self._phase = phase
        self._pending: list[tuple[int, Metrics]] = []
        self.restart()

    def restart(self) -> None:
        self._read: list[dict[str, float]] = []
        self._images, self._waited, self._since = 0, 0.0, time.perf_counter()

    def add(self, step: int, metrics: Metrics, images: int, waited: float) -> None:
        """`waited` is the seconds that the step's batch was late."""
        self.check()
        self._pending.append((step, metrics))
        self._images += images
        self._waited += waited

    def check(self) -> None:
        while self._pending:
            step, metrics = self._pending.pop()
            values = {name: float(x) for name, x in jax.device_get(metrics).items()}
            if not np.isfinite([values["loss"], values["gradient_norm"]]).all():
                raise DgcnError(
                    f"The loss or its gradient is not finite at step {step} of {self._phase}, so "
                    "training stopped. The last good checkpoint is kept. Try a lower learning "
                    "rate, in a new `workdir`."
                )
            self._read.append(values)

    def means(self) -> dict[str, float]:
        self.check()
        seconds = time.perf_counter() - self._since
        means = {name: float(np.mean([v[name] for v in self._read])) for name in self._read[0]}
        speed = {"images_per_second": self._images / seconds, "input_wait": self._waited / seconds}
        return means | speed
