"""`dgcn audit`."""

import argparse

from dgcn_jax.cli.flags import add_options
from dgcn_jax.options import AuditOptions, part


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, AuditOptions)


def run(args: argparse.Namespace) -> None:
    from dgcn_jax.auditing.job import audit
    from dgcn_jax.runtime.messages import one_field

    rows = audit(part(AuditOptions, args))
    print("The captions that fit their photos least:")
    for row in rows[:5]:
        print(f"  {row['score']:5.2f}  {one_field(row['image'])}  {one_field(row['caption'])}")
    print(f"\nWrote all {len(rows):,} pairs to {args.output}. Check them with `dgcn review`.")
