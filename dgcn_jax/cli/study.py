"""`dgcn study`."""

import argparse
import logging

from dgcn_jax.cli.config_flags import add_config_flag, read_config
from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.files import user_path

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_flag(parser)
    add = parser.add_argument
    add("--seeds", type=int, default=3, metavar="N", help="runs of each row (default: 3)")
    add("--split", choices=("val", "test"), help="(default: test if there is one)")
    add("--workdir", help="a local folder (default: runs/CONFIG-PRESET-study)")
    add = parser.add_argument_group("the paper's rows").add_argument
    add("--table", type=int, help="3, 4 or 5 for dual_gcn; 1, 2, 4 or 5 for context_attention")
    add("--rows", nargs="+", action="extend", default=[], metavar="VARIANT", help="(default: all)")
    add = parser.add_argument_group("rows of your own").add_argument
    add(
        "--row",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "FIELD=VALUE"),
        help="as in --row wide model.width=256; repeat it for each row",
    )
    add(
        "--sweep",
        nargs="+",
        action="extend",
        default=[],
        metavar="FIELD=VALUE,VALUE",
        help="a row for each value or, with several fields, for each combination",
    )


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.config.variants import find_table
    from dgcn_jax.experiment.study.rows import plan_rows

    settings = read_config(args)
    workdir = args.workdir or f"{settings.default_workdir()}-study"
    if "://" in workdir:
        raise DgcnError("A study needs a local --workdir. Its data may be in a bucket.")
    chosen = [name for names in args.rows for name in names.split(",") if name.strip()]
    paper = None if args.table is None else find_table(settings.encoder, args.table)
    rows = plan_rows(settings.encoder, paper, chosen, args.row, args.sweep)
    name = f"table-{args.table}" if paper else "table"

    from dgcn_jax.experiment.study.runs import run_study

    stem = user_path(workdir) / name
    print(run_study(settings, stem, rows, paper, args.seeds, args.split), end="")
    log.info(f"Wrote {name}.md, .csv and .tex in {workdir}.")
