"""A phase's figures, in `metrics.jsonl` and as TensorBoard events."""

import json
import time
from pathlib import Path

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from dgcn_jax.storage.files import write_text


class MetricWriter:
    def __init__(self, workdir: Path, phase: str, resumed_at: int) -> None:
        """Drops the lines of the steps after `resumed_at`, which are about to be taken again."""
        self._path, self._phase = workdir / "metrics.jsonl", phase
        self._since = time.monotonic()
        # What follows the last line break is empty, or a line that a kill cut short.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        entries = zip(lines, map(json.loads, lines), strict=True)
        kept = [line for line, e in entries if e["phase"] != phase or e["step"] <= resumed_at]
        write_text(self._path, "".join(f"{line}\n" for line in kept))
        events = (workdir / "tensorboard" / phase).resolve()
        events.mkdir(parents=True, exist_ok=True)
        # Not a SummaryWriter, whose thread dies on a full disk and leaves its callers waiting.
        self._events = EventsWriter(str(events / "events"))
        restart = SessionLog(status=SessionLog.START)
        self._events.write_event(Event(step=resumed_at + 1, session_log=restart))

    def write(self, stage: str, step: int, values: dict[str, float]) -> None:
        since, self._since = self._since, time.monotonic()
        values = values | {"seconds": self._since - since}  # The report adds them up.
        with self._path.open("a") as file:
            print(
                json.dumps({"phase": self._phase, "stage": stage, "step": step, **values}),
                file=file,
            )
        summary = Summary(value=[Summary.Value(tag=n, simple_value=x) for n, x in values.items()])
        self._events.write_event(Event(step=step, wall_time=time.time(), summary=summary))
        self._events.flush()

    def close(self) -> None:
        self._events.close()
