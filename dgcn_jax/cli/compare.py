"""`dgcn compare`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="finished runs' folders; the first is the baseline")
    add("--format", choices=("text", "markdown", "csv", "latex"), default="text")
    add("--split", choices=("val", "test"), help="(default: test if every run has one)")
    add(
        "--metric",
        choices=("BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"),
        default="CIDEr",
        help="the score that gets the intervals (default: CIDEr)",
    )
    add("--data", help="where the data set lies now, for runs that keep no references")
    parser.epilog = "Runs that differ only in their seed share a row, as a mean and deviation."


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.experiment.comparison import compare

    print(compare(args.runs, args.split, args.metric, args.data).table(args.format), end="")
