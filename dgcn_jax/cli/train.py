"""`dgcn train`."""

from __future__ import annotations

import argparse
import logging
import sys
from typing import TYPE_CHECKING

from dgcn_jax.cli.config_flags import add_config_flag, read_config
from dgcn_jax.cli.evaluate import describe
from dgcn_jax.errors import DgcnError
from dgcn_jax.runtime.messages import one_field

if TYPE_CHECKING:
    from dgcn_jax.experiment.results import Run

log = logging.getLogger(__name__)

CAPTIONS_SHOWN = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_flag(parser, required=False)
    parser.add_argument(
        "--workdir",
        help="a folder or a gs:// path (default: runs/CONFIG-PRESET, or with no config runs/DATA)",
    )
    parser.add_argument("--variant", help="a row of the paper's tables, such as GCN_obj or A_R")
    group = parser.add_argument_group("several hosts, each running this command")
    group.add_argument(
        "--distributed", action="store_true", help="find them, on Cloud TPU or Slurm"
    )
    group.add_argument("--coordinator", metavar="HOST:PORT", help="or name host 0 and a free port")
    group.add_argument("--hosts", type=int, metavar="N", help="how many there are")
    group.add_argument("--host-index", type=int, metavar="I", help="this one's number, from 0")


def _join_other_hosts(args: argparse.Namespace) -> None:
    given = args.coordinator, args.hosts, args.host_index
    if given != (None, None, None):
        if None in given or not 0 <= args.host_index < args.hosts:
            raise DgcnError("Give --coordinator, --hosts N and a --host-index from 0 to N - 1.")
    elif not args.distributed:
        return
    from dgcn_jax.runtime import hosts

    hosts.connect(*given)
    args.among_hosts = True
    if not hosts.is_leader():
        logging.getLogger("dgcn_jax").setLevel(logging.WARNING)


def _print_captions(finished: Run) -> None:
    """Before and after, if the run has the pretrained model to compare with."""
    if compared := finished.summary.get("before_after"):
        print(f"\n{compared['verdict']}")
        labels = {"reference": "yours:", "before": "pretrained:", "after": f"{compared['model']}:"}
        for example in compared["examples"][:CAPTIONS_SHOWN]:
            print(f"  {one_field(example['image_id'])}")
            for key, label in labels.items():
                print(f"    {label:<14}{one_field(example[key])}")
        return
    for split, found in list(finished.chosen.splits.items())[:1]:
        print(f"\nSome {split} captions:")
        for one, caption in zip(found.examples[:CAPTIONS_SHOWN], found.captions, strict=False):
            name, ours, theirs = map(one_field, (one.id, caption, one.captions[0]))
            print(f"  {name}\n    model:     {ours}\n    reference: {theirs}")


def run(args: argparse.Namespace) -> None:
    is_free, args.config = not args.config, args.config or "dual_gcn"
    settings = read_config(args)
    _join_other_hosts(args)
    if is_free and settings.values["data.dir"]:
        from dgcn_jax.experiment.selection import choose

        args.config, args.workdir = choose(settings, args.workdir)
        settings = read_config(args)
    workdir = (args.workdir or settings.default_workdir(args.variant)).rstrip("/") or "/"
    if not settings.values["data.dir"] and settings.values["data.scenes"]:
        log.info("Training on the built-in scenes. For your own data, see `dgcn prepare --help`.")

    from dgcn_jax.experiment.pipeline import train
    from dgcn_jax.runtime import hosts

    finished = train(settings, workdir, args.variant)
    if not hosts.is_leader():
        return
    for result in finished.phases:
        for split, found in result.splits.items():
            print(describe(split, found), end="\n\n")
    how = finished.summary["how"]
    print(
        f"{how['captions_cut']:,} of the {how['training_captions']:,} training captions were cut "
        f"at {how['max_words']} words (config.data.max_words)."
    )
    _print_captions(finished)
    learned = ", on train and val" * bool(how["val_images_learned"])
    print(f"\nModel:  {workdir}/model ({how['stage']}{learned})")
    for split, folder in how["scores_of"].items():
        if folder != "model":
            print(f"Scored: {workdir}/{folder}, which is the same but never saw {split}")
    if finished.config.log.report:
        print(f"Report: {workdir}/report.html")
    print(f"Scores: {workdir}/results.json")
    print(f"Curves: {workdir}/metrics.jsonl, and {workdir}/tensorboard for TensorBoard")
    sys.stdout.flush()  # So that these are the last lines.
    for split, found in finished.scores.items():
        for warning in found.warnings:
            log.warning(f"On {split}: {warning}")
    if not finished.scores:
        log.warning(
            "No photos were held out, so nothing has checked this model. Read its captions."
        )
