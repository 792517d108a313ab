"""`dgcn prepare`."""

import argparse
import dataclasses

from dgcn_jax.cli.flags import (
    add_caption_flags,
    add_facts_flags,
    add_feature_flags,
    add_paths,
    caption_options,
    user_path,
)
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.specs import DEFAULT_EXTRACTOR, EXTRACTORS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(
        parser,
        "--captions",
        "PATH",
        "JSON, text, a table, Parquet, or a folder of .txt sidecars or of photos with descriptions",
    )
    parser.add_argument(
        "--images",
        type=user_path,
        metavar="DIR",
        help="a folder of photos, unless they come with the captions",
    )
    add_paths(parser, "--sentences", "FILE", "text without photos, to learn the language from")
    add_feature_flags(parser)
    parser.add_argument(
        "--out", required=True, metavar="DATA", help="the folder or gs:// path to write"
    )
    parser.add_argument(
        "--no-photos", action="store_true", help="keep no copies for fine-tuning and the report"
    )

    group = parser.add_argument_group("extracting features from photos")
    group.add_argument(
        "--extractor", choices=EXTRACTORS, help=f"(default: that of DATA, else {DEFAULT_EXTRACTOR})"
    )
    group.add_argument(
        "--weights", metavar="NAME_OR_DIR", help="a model hub name or a local folder"
    )
    group.add_argument("--grid", type=int, metavar="N", help="pool to N x N cells (default: 6)")
    group.add_argument(
        "--input-size", type=int, metavar="PIXELS", help="(default: the extractor's)"
    )
    group.add_argument(
        "--regions", type=int, metavar="N", help="boxes that detr keeps (default: 36)"
    )

    group = parser.add_argument_group("splits")
    for split in ("val", "test"):
        add_paths(group, f"--{split}-captions", "FILE", f"captions that make up the {split} split")
        group.add_argument(
            f"--{split}-fraction",
            type=float,
            metavar="SHARE",
            help=f"the share to hold out as {split} "
            "(default: that of DATA, else 0.1 if the captions give no splits)",
        )
    group.add_argument(
        "--seed",
        type=int,
        help="seeds the split; a new one draws it anew (default: that of DATA, else 0)",
    )
    group.add_argument(
        "--train-on-unchecked",
        action="store_true",
        help="train on the captions of `dgcn caption` that nobody has checked; none is held out",
    )
    add_facts_flags(parser, default=True)
    add_caption_flags(parser)


def run(args: argparse.Namespace) -> None:
    if not (args.captions or args.sentences):
        raise DgcnError("Give --captions, a file or a folder, or --sentences.")
    options = {name: getattr(args, name) for name in ("weights", "grid", "input_size", "regions")}

    from dgcn_jax.preparation.captioned import SplitOptions
    from dgcn_jax.preparation.prepare import prepare

    splits = SplitOptions(
        **{f.name: getattr(args, f.name) for f in dataclasses.fields(SplitOptions)}
    )
    summary = prepare(
        captions=args.captions,
        out=args.out,
        images=args.images,
        features=args.features,
        boxes=args.boxes,
        feature_ids=args.feature_ids,
        extractor={"name": args.extractor, **options},
        caption_options=caption_options(args),
        splits=splits,
        sentences=args.sentences,
        facts=args.facts,
        keep_photos=not args.no_photos,
    )
    print(args.with_flags(str(summary)))
