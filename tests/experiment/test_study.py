import csv
import json

import numpy as np
import pytest

from dgcn_jax.experiment.study import runs
from dgcn_jax.experiment.study.rows import plan_rows
from tests.commands.processes import FLAGS

STUDY = [
    "study",
    *FLAGS[:-2],
    "--config.seed=0",
    "--config.self_critical.epochs=0",
    "--config.train.epochs=3",
]


@pytest.mark.slow
def test_a_study_shares_its_work_resumes_and_writes_three_formats(dgcn, tmp_path, monkeypatch):
    flags = *STUDY, f"--workdir={tmp_path}", "--seeds=2"
    printed = dgcn(*flags, "--table=3", "--rows", "dual-gcn+cl,", "Dual-GCN").out
    assert printed == (tmp_path / "table-3.md").read_text()
    assert all(
        part in printed
        for part in ("test split, 7 images", "beam 1", "mostly noise", "39.7 / 129.2")
    )
    assert r"\pm" in (tmp_path / "table-3.tex").read_text()

    with (tmp_path / "table-3.csv").open() as file:
        plain, ordered = csv.DictReader(file)
    files = sorted(tmp_path.glob("runs/Dual-GCN+CL/*/results.json"))
    cider = [json.loads(file.read_text())["test"]["CIDEr"] for file in files]
    assert float(ordered["CIDEr"]) == pytest.approx(np.mean(cider))
    assert float(ordered["CIDEr sd"]) == pytest.approx(np.std(cider, ddof=1)) != 0
    assert float(ordered["gain"]) == pytest.approx(np.mean(cider) - float(plain["CIDEr"]))
    assert float(plain["steps"]) < float(ordered["steps"])  # A stage's step has fewer captions.
    assert plain["gain"] == ""
    assert "reviewers" not in (files[0].parent / "metrics.jsonl").read_text()
    assert "reviewers" in (tmp_path / "reviews/M3/seed-0/metrics.jsonl").read_text()

    monkeypatch.setattr(runs, "finish", None)
    assert "| K6 " in dgcn(*flags, "--table=4", "--rows=K6").out
    monkeypatch.undo()
    assert (
        "another run"
        in dgcn(*flags, "--table=3", "--config.model.width=16", "--rows=Dual-GCN", fails=True).err
    )


@pytest.mark.slow
def test_rows_of_ones_own_train_as_they_say_and_compare_gives_their_table(dgcn, tmp_path):
    rows = "--row", "plain", "--row", "short & sweet", "data.max_words=4", "decode.beam=2"
    flags = *STUDY, "--config.curriculum.schedule=none", f"--workdir={tmp_path}", "--seeds=2"
    dgcn(*flags, *rows)
    assert r"short \& sweet & 4 & 2 &" in " ".join((tmp_path / "table.tex").read_text().split())
    plain, short = sorted(tmp_path.glob("runs/*"))
    limits = [
        json.loads((row / "seed-1/results.json").read_text())["how"] for row in (plain, short)
    ]
    assert [how["max_words"] for how in limits] == [20, 4]
    ours = (tmp_path / "table.csv").read_text().splitlines()
    compared = dgcn("compare", plain, short, "--format=csv").out.splitlines()
    assert [line.partition(",")[2] for line in ours] == [x.partition(",")[2] for x in compared]
    changed = "--row", "new", "model.dropout=0.2", "--row", "plain", "model.dropout=0.4"
    assert "row plain a new name" in dgcn(*flags, *changed, fails=True).err
    assert not (tmp_path / "runs/new").exists()


def test_a_sweep_multiplies_the_rows_and_each_gets_a_plain_folder():
    own = [["../up", "config.train.learning_rate=1e-3", "model.tied_embeddings=true"]]
    rows = plan_rows("dual_gcn", None, ["f_obj"], own, ["model.width=8,16", "model.heads=2"])
    assert [(row.name, row.variant) for row in rows[:2]] == [
        ("F_obj, model.width=8, model.heads=2", "F_obj"),
        ("F_obj, model.width=16, model.heads=2", "F_obj"),
    ]
    assert rows[3].changes == {
        "train.learning_rate": 0.001,
        "model.tied_embeddings": True,
        "model.width": 16,
        "model.heads": 2,
    }
    assert rows[0].folder == "F_obj,model.width=8,model.heads=2"
    assert rows[3].folder.startswith("_up,")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--table=1", "It has 3, 4, 5"),
        ("--table=3 --rows K3", "Table 3 has no row K3"),
        ("--table=3 --seeds=0", "--seeds"),
        ("", "Give a paper's --table"),
        ("--row model.width=8", "is no name"),
        ("--row dual-gcn", "Give --rows dual-gcn"),
        ("--row a model.widht=8", "Did you mean --config.model.width"),
        ("--row a model.width=wide", "a whole number"),
        ("--row a --row A model.width=16", "Two rows are called a"),
        ("--row a --row b --config.model.width=16", "a and b have the same settings"),
        ("--row a model.width=8 model.width=16", "sets model.width twice"),
        ("--sweep seed=0,1", "--seeds"),
        ("--sweep data.dir=a,b", "dgcn compare"),
        ("--sweep model.width=8,9", "Cannot run model.width=9"),
        ("--sweep model.neighbours=2,3 --rows K3", "which K3 sets"),
        (f"--sweep model.width={'8,' * 14}8 model.heads={'2,' * 14}2", "at most 200"),
        ("--table=3 --data=nowhere", "nowhere is not a data set"),
        ("--table=3 --data=a --config.data.dir=b", "different folders"),
        ("--table=3 --config.curriculum.schedule=none", "Cannot run F_obj+CL"),
        ("--table=4 --config=context_attention", "Cannot run GNN-4"),
    ],
)
def test_a_study_is_refused_before_any_run(dgcn, tmp_path, flags, cause):
    assert cause in dgcn(*STUDY, f"--workdir={tmp_path}", *flags.split(), fails=True).err
    assert not (tmp_path / "runs").exists()
