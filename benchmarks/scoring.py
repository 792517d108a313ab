"""Times BLEU, ROUGE-L and CIDEr against `pycocoevalcap`, from raw text to scores.

    python benchmarks/scoring.py captions_val2017.json

Each image's first caption is scored against its others. Every run is a fresh process, so caches are
cold. Imports, which a process pays for once, are timed apart: NLTK's takes longer than our scoring.
Starting Java is part of scoring, since `pycocoevalcap` does it on every call.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from dgcn_jax.readers.captions.reading import read_captions

Groups = Sequence[Sequence[str]]
Side = Callable[[Groups], dict[str, float]]


class Run(NamedTuple):
    importing: float
    scoring: float
    scores: dict[str, float]


def ours(groups: Groups) -> dict[str, float]:
    from dgcn_jax.metrics.scores import Scorer

    return Scorer([group[1:] for group in groups]).score([group[0] for group in groups]).corpus


def official(groups: Groups) -> dict[str, float]:
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    references, candidates = (
        PTBTokenizer().tokenize(
            {image: [{"caption": one} for one in group[part]] for image, group in enumerate(groups)}
        )
        for part in (slice(1, None), slice(1))
    )
    bleu, _ = Bleu().compute_score(references, candidates, verbose=0)
    scores = {f"BLEU-{order}": value for order, value in enumerate(bleu, start=1)}
    scores["ROUGE-L"], _ = Rouge().compute_score(references, candidates)
    scores["CIDEr"], _ = Cider().compute_score(references, candidates)
    return {name: 100 * float(value) for name, value in scores.items()}


IMPORTS: dict[Side, list[str]] = {
    ours: ["dgcn_jax.metrics.scores", "nltk.tokenize"],
    official: [
        f"pycocoevalcap.{name}"
        for name in ("bleu.bleu", "cider.cider", "rouge.rouge", "tokenizer.ptbtokenizer")
    ],
}


def timed(side: Side, groups: Groups) -> Run:
    start = time.perf_counter()
    for module in IMPORTS[side]:
        importlib.import_module(module)
    imported = time.perf_counter()
    scores = side(groups)
    return Run(imported - start, time.perf_counter() - imported, scores)


def in_fresh_process(side: Side, groups: Groups) -> Run:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(timed, side, groups).result()


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the scores against pycocoevalcap's.")
    parser.add_argument("captions", type=Path, help="any caption file that `prepare` reads")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    images, _ = read_captions([args.captions])
    groups = [image.captions for image in images if len(image.captions) > 1]

    runs: dict[Side, list[Run]] = {ours: [], official: []}
    with tempfile.TemporaryDirectory() as bytecode:
        # Both sides get compiled modules, as pip leaves them, however they were installed.
        os.environ["PYTHONPYCACHEPREFIX"] = bytecode
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for side in runs:
            in_fresh_process(side, [["It's a dog.", "A dog."], ["A cat.", "Cats."]])
        for _ in range(args.repeats):
            for side, results in runs.items():
                results.append(in_fresh_process(side, groups))

    print(f"{len(groups):,} images, median of {args.repeats}")
    print(f"{'':<22}{'dgcn_jax':>10}{'pycocoevalcap':>15}")
    for name, value in runs[ours][0].scores.items():
        print(f"{name:<22}{value:10.4f}{runs[official][0].scores[name]:15.4f}")
    for label, with_imports in (("Seconds", False), ("Seconds with imports", True)):
        fast, slow = (
            statistics.median(run.scoring + with_imports * run.importing for run in results)
            for results in runs.values()
        )
        print(f"{label:<22}{fast:10.2f}{slow:15.2f}   {slow / fast:.1f} times as fast")


if __name__ == "__main__":
    main()
