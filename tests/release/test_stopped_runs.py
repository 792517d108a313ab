"""`small` runs that a release stopped half way through each phase. The same command resumes them.

For a new release, add an archive: `python -m tests.release.test_stopped_runs VERSION`.
"""

import contextlib
import itertools
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from dgcn_jax.cli.app import main
from dgcn_jax.config.schema import flatten
from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.training.loop import Phase
from tests.release.archives import STORED, archives, enter, pack
from tests.tiny import SIZE_FLAGS

STOPS = [
    ("dual_gcn", "reviewers"),
    ("dual_gcn", "cross-entropy"),
    ("dual_gcn", "self-critical"),
    ("context_attention", "cross-entropy"),
]


def command(config, workdir, version):
    """The model is smaller than the preset's, whose checkpoints take 200 MB."""
    flags = *SIZE_FLAGS, "--config.log.every_steps=1", "--config.data.dir=data"
    if version > 1 and config == "dual_gcn":  # The preset leaves these phases out for 60 scenes.
        phases = "curriculum.schedule=annealing", "curriculum.folds=2", "self_critical.epochs=2"
        flags += tuple(f"--config.{field}" for field in phases)
    return ["train", f"--config={config}:small", *flags, f"--workdir={workdir}"]


def stop_half_way(kind, step=Phase.step):
    def watched(phase, state, batch, number):
        if phase.name.kind == kind and number == phase.spans[-1].end // 2 - 2:
            signal.raise_signal(signal.SIGTERM)
        return step(phase, state, batch, number)

    return mock.patch.object(Phase, "step", watched)


def store(version):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_scenes(Path("data"), 60)
        for config, kind in STOPS:
            with stop_half_way(kind), contextlib.suppress(SystemExit):
                main(command(config, config, int(version)))
            shutil.copytree(
                config, f"{config}-{kind}", ignore=shutil.ignore_patterns("tensorboard")
            )
        for config in dict(STOPS):
            main(command(config, config, int(version)))
            shutil.move(f"{config}/metrics.jsonl", f"{config}-whole.jsonl")
            shutil.rmtree(config)
        pack("stopped", version)


def lines(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def settings(workdir):
    return dict(flatten(json.loads(Path(workdir, "config.json").read_text())["config"]))


def cases():
    """The oldest archive and the newest each have one stop in the quick tier."""
    first, *_, last = archives("stopped")
    for archive, stop in itertools.product(archives("stopped"), STOPS):
        marks = [] if stop == STOPS[1] and archive in (first, last) else [pytest.mark.slow]
        yield pytest.param(archive, *stop, marks=marks, id="-".join([archive.name, *stop]))


@pytest.mark.parametrize(("archive", "config", "kind"), list(cases()))
def test_the_same_command_resumes(dgcn, archive, config, kind, tmp_path, monkeypatch):
    version = enter(archive, tmp_path, monkeypatch)
    workdir = f"{config}-{kind}"
    began_with, before = settings(workdir), lines(f"{workdir}/metrics.jsonl")
    began_with.pop("data.repair", None)  # The field is gone.
    # Quoting is no longer the default. It bears on ratings, and so on the stages that follow.
    quoted = began_with.get("model.word_neighbours", 0) * (kind == "reviewers")
    asked = [f"--config.model.word_neighbours={quoted}"] * bool(quoted)
    printed = dgcn(*command(config, workdir, version), *asked).err
    assert f"Resuming {before[-1]['phase']} at step {before[-1]['step']}." in printed
    assert settings(workdir).items() >= (began_with | {"model.word_neighbours": quoted}).items()
    if version == 1:  # The presets have changed since.
        assert printed.count("goes on with the preset values that it began with") == 1

    after, whole = lines(f"{workdir}/metrics.jsonl"), lines(f"{config}-whole.jsonl")
    assert after[: len(before)] == before
    assert [(e["stage"], e["step"]) for e in after] == [(e["stage"], e["step"]) for e in whole]
    # A processor's rounding may change a sample, and so the self-critical loss, but not a rate.
    name = "learning_rate" if kind == "self-critical" else "loss"
    ours, theirs = ([line[name] for line in run[len(before) :][:3]] for run in (after, whole))
    assert ours == pytest.approx(theirs, rel=1e-3)


@pytest.mark.slow
def test_a_run_that_repaired_its_captions_goes_on_with_them(dgcn, tmp_path, monkeypatch):
    version = enter(STORED / "stopped-3.tar.xz", tmp_path, monkeypatch)
    workdir = Path("context_attention-cross-entropy")
    header = json.loads((workdir / "config.json").read_text())
    header["config"]["data"]["repair"] = True
    (workdir / "config.json").write_text(json.dumps(header))
    (workdir / "repairs.json").write_text(json.dumps({"scene-000000": ["a red circle"]}))
    printed = dgcn(*command("context_attention", workdir, version)).err
    assert "48 images and 236 captions" in printed and "Resuming cross-entropy" in printed


if __name__ == "__main__":
    store(sys.argv[1])
