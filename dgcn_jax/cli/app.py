"""The `dgcn` program: picks the command, and turns a user's mistake into a short message."""

import argparse
import atexit
import contextlib
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence

import dgcn_jax
from dgcn_jax.cli import (
    audit,
    bank,
    caption,
    compare,
    evaluate,
    prepare,
    report,
    review,
    score,
    study,
    train,
    undo,
)
from dgcn_jax.cli.flags import flag_spelling
from dgcn_jax.errors import DgcnError, Interrupted
from dgcn_jax.runtime.messages import InertOutput, inert, show_messages
from dgcn_jax.runtime.process import keep_compilations, keep_freed_memory
from dgcn_jax.storage.os_errors import described

COMMANDS = {
    "prepare": (prepare, "turn captions and photos, or features, into a data set"),
    "train": (train, "train, export and score a model"),
    "bank": (bank, "make a model from sentences alone, with no training"),
    "evaluate": (evaluate, "score a model on a split of a data set"),
    "caption": (caption, "caption photos, or features"),
    "audit": (audit, "find the captions of a data set that do not fit their photos"),
    "review": (review, "check and correct captions beside their photos, in a browser"),
    "undo": (undo, "take back the last --overwrite, or the last decision of a review"),
    "score": (score, "score a file of captions against references, or against the photos"),
    "compare": (compare, "set finished runs side by side, with paired intervals"),
    "study": (study, "run a paper's table, your own settings or a sweep over several seeds"),
    "report": (report, "write a finished run's report.html again"),
}
TO_SAVE_MEMORY = dict.fromkeys(
    ("train", "study"),
    "Raise --config.devices.micro_batches, or lower --config.curriculum.reviewers_at_once or "
    "--config.decode.batch_images, or set --config.input.in_memory=no.",
) | dict.fromkeys(("caption", "evaluate"), "Give a lower --beam, or a smaller --base.")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("dgcn", description=dgcn_jax.__doc__)
    parser.add_argument("--version", action="version", version=dgcn_jax.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
    args, rest = parser.parse_known_args(argv)
    if rest and args.command not in ("train", "study"):
        commands.choices[args.command].error(f"unrecognized arguments: {' '.join(rest)}")
    args.overrides, args.among_hosts = rest, False
    args.with_flags = flag_spelling(*commands.choices.values())
    return args


def _how_to_go_on(args: argparse.Namespace) -> str:
    """Nothing, for a command that keeps none of its work."""
    if args.command == "caption" and (args.output or args.sidecars or args.xmp or args.embed):
        kept = " Even --overwrite keeps what this model has just written." * args.overwrite
        return f"Run it again to go on.{kept}"
    resumes = args.command in ("prepare", "train", "bank", "study", "audit")
    return "Run the same command again to go on." * resumes


def main(argv: Sequence[str] | None = None) -> None:
    args = _parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    show_messages(args.with_flags)
    keep_compilations()
    if argv is None:  # Our own process. Importing and tracing make many objects and little garbage.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if args.command != "prepare" and not vars(args).get("ray"):
        keep_freed_memory()
    try:
        with contextlib.redirect_stdout(InertOutput(sys.stdout)):
            COMMANDS[args.command][0].run(args)
        sys.stdout.flush()
        return
    except BrokenPipeError:  # As after `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (DgcnError, OSError) as error:
        message, code = described(error), 1
    except KeyboardInterrupt as stop:
        message = f"interrupted. {_how_to_go_on(args)}".strip()
        code = 128 + (stop.signal if isinstance(stop, Interrupted) else signal.SIGINT)
        args.among_hosts &= not (isinstance(stop, Interrupted) and stop.by_all_hosts)
    except Exception as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            advice = TO_SAVE_MEMORY.get(args.command, "Stop other programs that use it.")
            message, code = f"the device is out of memory. {advice}", 1
        elif args.among_hosts:
            traceback.print_exc()
            message, code = "stopped. If another host was lost, start all of them again.", 1
        else:
            raise
    print(f"dgcn {args.command}: {inert(args.with_flags(message))}", file=sys.stderr, flush=True)
    if args.among_hosts:
        os._exit(code)  # An orderly exit would wait for hosts that are waiting for this one.
    sys.exit(code)
