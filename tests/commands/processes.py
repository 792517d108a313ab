"""Runs of `dgcn train` as real processes, on the CPU, that can be killed at a chosen moment.

Run as a module, it is `dgcn train` with one more first argument: the moment, or a hyphen.
"""

import json
import os
import signal
import socket
import subprocess
import sys

from tests.tiny import SEED

FLAGS = [
    "--config=dual_gcn",
    f"--config.seed={SEED}",
    "--config.model.width=8",
    "--config.model.heads=2",
    "--config.model.feedforward=8",
    "--config.model.embedding=8",
    "--config.model.encoder_layers=0",
    "--config.model.decoder_layers=1",
    "--config.model.dropout=0.1",
    "--config.data.scenes=70",
    "--config.train.epochs=2",
    "--config.curriculum.folds=3",
    "--config.curriculum.review_epochs=2",
    "--config.self_critical.epochs=1",
    "--config.decode.beam=1",
    "--config.log.report=False",
    "--config.log.checkpoint_steps=5",
    "--config.log.every_steps=1",
]
"""Every stage, with dropout on, in a few dozen steps."""


def start(workdir, *flags, moment="-", environment=None):
    command = [sys.executable, "-m", __spec__.name, moment, *FLAGS, f"--workdir={workdir}", *flags]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"} | (environment or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, **pipes)


def finish(process, code=0, seconds=900):
    try:
        output, _ = process.communicate(timeout=seconds)
    finally:
        process.kill()
    assert process.returncode == code or (code == "error" and process.returncode), output
    return output


def start_two_hosts(workdir, *flags, moments=("-", "-")):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--hosts=2"
    return [
        start(workdir, *cluster, f"--host-index={index}", *flags, moment=moment)
        for index, moment in enumerate(moments)
    ]


def weights(workdir):
    """Of the last stage, which depend on every step before them, and of the exported model."""
    return [
        (workdir / f"{name}/weights.safetensors").read_bytes()
        for name in ("model-self-critical", "model")
    ]


def journal(workdir):
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [line | {"images_per_second": 0, "input_wait": 0, "seconds": 0} for line in lines]


def _arrange(moment):
    """At `step:PHASE:N`, `save:PHASE:N` (half written), `term:PHASE:N` or `full:PHASE:N`."""
    import resource

    from dgcn_jax.training import checkpoints, loop

    kind, name, number = moment.split(":")
    step, now = loop.Phase.step, {}

    def watched_step(self, state, batch, index):
        now.update(reached=self.name.kind == name and index >= int(number))
        if now["reached"] and kind in ("step", "term"):
            os.kill(os.getpid(), signal.SIGKILL if kind == "step" else signal.SIGTERM)
        return step(self, state, batch, index)

    def watched_finalize(self, folder, finalize=checkpoints.ocp.PyTreeCheckpointHandler.finalize):
        if now.get("reached") and kind == "save":
            os.kill(os.getpid(), signal.SIGKILL)
        finalize(self, folder)

    def watched_write(self, *arguments, write=checkpoints.ocp.CheckpointManager.save, **options):
        if now.get("reached") and kind == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, resource.RLIM_INFINITY))
        return write(self, *arguments, **options)

    def watched_save(self, *arguments, save=checkpoints.Checkpoints.save):
        save(self, *arguments)
        if kind == "step":  # So that the restart's checkpoint does not hang on a race.
            self.wait()

    checkpoints.Checkpoints.save = watched_save
    loop.Phase.step = watched_step
    checkpoints.ocp.PyTreeCheckpointHandler.finalize = watched_finalize
    checkpoints.ocp.CheckpointManager.save = watched_write


if __name__ == "__main__":
    from dgcn_jax.cli.app import main

    if sys.argv[1] != "-":
        _arrange(sys.argv[1])
    main(["train", *sys.argv[2:]])
