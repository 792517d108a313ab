"""The flags that all recipes take, and how a recipe ends."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dgcn_jax
from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained.specs import DEFAULT_EXTRACTOR, EXTRACTORS
from dgcn_jax.runtime.messages import show_messages
from dgcn_jax.storage.files import user_path
from dgcn_jax.storage.os_errors import described


def recipe_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "--raw",
        type=user_path,
        required=True,
        metavar="DIR",
        help="where the files are or will be put",
    )
    add("--out", type=user_path, required=True, metavar="DATA", help="the data set to write")
    add("--extractor", choices=list(EXTRACTORS), help=f"for photos (default: {DEFAULT_EXTRACTOR})")
    add("--weights", help="the extractor's weights: a model hub name or a local folder")
    add("--grid", type=int, metavar="N", help="pool to N x N cells (default: 6)")
    add("--input-size", type=int, metavar="PIXELS", help="(default: the extractor's)")
    return parser


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    try:
        show_messages()
        yield
    except (DgcnError, OSError) as error:
        sys.exit(f"error: {described(error)}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command again to continue.")


def run(
    parser: argparse.ArgumentParser,
    gather: Callable[[argparse.Namespace], dict[str, Any]],
    argv: Sequence[str] | None,
) -> None:
    """Calls `prepare` on the inputs that `gather` returns as its keyword arguments."""
    flags = parser.parse_args(argv)
    with short_errors():
        inputs = gather(flags)
        if "images" in inputs:
            names = "extractor", "weights", "grid", "input_size"
            inputs |= {name: getattr(flags, name) for name in names}
        # Some photos have keywords, and a score is comparable only from the pixels alone.
        print(dgcn_jax.prepare(out=flags.out, facts=False, **inputs))
