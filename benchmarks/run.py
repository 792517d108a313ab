"""Our speed beside a PyTorch peer's, on a CPU or a GPU. Ratios above 1 mean that ours is faster."""

import argparse
import functools
import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from dgcn_jax.runtime.process import keep_freed_memory

USUAL = ("train", "beam", "siglip")
PARTS = (*USUAL, "pretrained", "self-critical", "input", "reviewers", "graphs", "extractors")
WORDS = 9_484


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=PARTS,
        default=USUAL,
        help=f"each needs no other (default: {' '.join(USUAL)})",
    )
    parser.add_argument(
        "--data", type=Path, help="for `pretrained`: a data set with about 100 training photos"
    )
    parser.add_argument(
        "--photos", type=int, default=48, help="validation photos that it captions (default: 48)"
    )
    parser.add_argument("--base", help="another SmolVLM than the default")
    parser.add_argument("--llama-cpp", type=Path, help="the folder from build_llama_cpp.py")
    parser.add_argument("--batch", type=int, help="images (default: 10 on a CPU, 256 on a GPU)")
    parser.add_argument("--rounds", type=int, default=5, help="timed calls of each (default: 5)")
    parser.add_argument(
        "--compile-peer",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also try torch.compile, which needs a C++ compiler (default: yes)",
    )
    args = parser.parse_args()
    if args.photos < 2:
        parser.error("--photos must be 2 or more")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peer needs room too.

    keep_freed_memory()  # As `dgcn train` does. The peer gains by it too.

    import jax
    import torch

    from benchmarks import parts
    from benchmarks.against_peer import Contest
    from benchmarks.pretrained import PretrainedContest, scenes_as_photos
    from benchmarks.synthetic import write_dataset
    from dgcn_jax.data.store import Dataset

    on_gpu = jax.default_backend() == "gpu"
    batch = args.batch or (256 if on_gpu else 10)
    figures: dict[str, float | str] = {
        "device": jax.devices()[0].device_kind,
        "jax": jax.__version__,
        "torch": torch.__version__,
        "batch_images": batch,
    }

    def show(found: Mapping[str, object]) -> None:
        for name, value in found.items():
            print(f"{name:<44}{value}", file=sys.stderr if args.json else sys.stdout, flush=True)

    with tempfile.TemporaryDirectory() as scratch:

        @functools.cache
        def contest() -> Contest:
            images = batch * max(8, -(-640 // batch))
            dataset = write_dataset(Path(scratch, "made-up"), images, WORDS)
            return Contest(dataset, batch, 8 if on_gpu else 4, args.rounds, args.compile_peer)

        def pretrained() -> dict[str, float | str]:
            data = Dataset(args.data) if args.data else scenes_as_photos(Path(scratch), args.photos)
            both = PretrainedContest(data, args.photos, args.compile_peer, args.base)
            return both.run(Path(scratch, "model"), args.llama_cpp)

        measure: dict[str, Callable[[], Mapping[str, float | str]]] = {
            "pretrained": pretrained,
            "train": lambda: contest().training(),
            "beam": lambda: contest().beam(),
            "self-critical": lambda: contest().self_critical(),
            "reviewers": lambda: parts.reviewers(contest().dataset, args.rounds),
            "graphs": lambda: parts.graph_forms(contest().dataset, args.rounds),
            "input": lambda: contest().input_wait(),
            "siglip": lambda: parts.extractors(["siglip"], args.rounds),
            "extractors": lambda: parts.extractors(["resnet50", "detr"], args.rounds),
        }
        show(figures)
        for part in args.parts:
            print(f"Timing {part}", file=sys.stderr)
            found = {
                name: value if isinstance(value, str) else round(value, 3)
                for name, value in measure[part]().items()
            }
            show(found)
            figures |= found
    if args.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
