"""A phase's figures: their averages, `metrics.jsonl`, TensorBoard events and the callback.

A step's figures are read one step late, so the device never waits.
"""

import itertools
import json
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.summary import text as text_summary

from dgcn_jax.config.schema import Config, flat
from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime import hosts
from dgcn_jax.storage.files import write_text
from dgcn_jax.training.step import Metrics
from dgcn_jax.values import PhaseId

Callback = Callable[[dict[str, Any]], object]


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


class MetricWriter:
    def __init__(
        self, workdir: Path, phase: str, resumed_at: int, callback: Callback | None = None
    ) -> None:
        """Drops the lines of the steps after `resumed_at`, which are about to be taken again."""
        self._path, self._phase = workdir / "metrics.jsonl", phase
        self._since, self._callback = time.monotonic(), callback if hosts.is_leader() else None
        # What follows the last line break is empty, or a line that a kill cut short.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        entries = list(map(json.loads, lines))
        kept = [e["phase"] != phase or e["step"] <= resumed_at for e in entries]
        write_text(self._path, "".join(f"{line}\n" for line in itertools.compress(lines, kept)))
        earlier = itertools.takewhile(lambda entry: entry["phase"] != phase, entries)
        self._before = sum({entry["phase"]: entry["step"] for entry in earlier}.values())
        """The steps of the phases before this one."""
        events = (workdir / "tensorboard" / phase).resolve()
        events.mkdir(parents=True, exist_ok=True)
        # Not a SummaryWriter, whose thread dies on a full disk and leaves its callers waiting.
        # A file is named after the second, which two starts may share.
        self._events = EventsWriter(str(events / "events"), f".{time.time_ns()}")
        self._first = resumed_at + 1
        self._event(self._first, session_log=SessionLog(status=SessionLog.START))

    def _event(self, step: int, **content: Any) -> None:
        self._events.write_event(Event(step=self._before + step, wall_time=time.time(), **content))

    def _text(self, tag: str, step: int, lines: Sequence[str]) -> None:
        """Indented, or TensorBoard would read it as Markdown."""
        self._event(step, summary=text_summary(tag, textwrap.indent("\n".join(lines), "    ")))

    def describe(self, config: Config) -> None:
        self._text("settings", self._first, [f"{name} = {x!r}" for name, x in flat(config).items()])

    def write(
        self,
        stage: str,
        step: int,
        values: dict[str, float],
        samples: Sequence[Mapping[str, object]] = (),
    ) -> None:
        since, self._since = self._since, time.monotonic()
        values = values | {"seconds": self._since - since}  # The report adds them up.
        steps = {"step": step, "total_step": self._before + step}
        record = {"phase": self._phase, "stage": stage, **steps, **values}
        with self._path.open("a") as file:
            print(json.dumps(record), file=file)
        scalars = [Summary.Value(tag=name, simple_value=x) for name, x in values.items()]
        self._event(step, summary=Summary(value=scalars))
        if samples:
            self._text("samples", step, [f"{k}: {x}" for one in samples for k, x in one.items()])
        self._events.flush()
        if self._callback:
            self._callback(record | ({"samples": list(samples)} if samples else {}))

    def close(self) -> None:
        self._events.close()
