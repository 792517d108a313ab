"""The official METEOR 1.5 (Denkowski and Lavie, 2014), and NLTK's.

The official one is the Java program in `pycocoevalcap`, which aligns each caption and reports
counts. They become a score here, so that one run also serves per-image scores and intervals.
NLTK's follows an older definition, and runs far above the one that papers report.
"""

import functools
import importlib.util
import shutil
import subprocess
import types
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.measure import Measure
from dgcn_jax.metrics.ngrams import ByImage, Words

# The program's parameters for English. Words match exactly, by stem, as synonyms or as paraphrases.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])

# Its columns. Each pair is the candidate's count, then the reference's.
_COLUMNS = 23
_LENGTHS, _FUNCTION_WORDS = slice(0, 2), slice(2, 4)
_MATCHES = slice(4, 20)  # By kind of match, then content or function word, then side.
_CHUNKS, _ALIGNED = 20, slice(21, 23)


def official_meteor(
    candidates: Sequence[Words], references: ByImage, timeout: float | None = None
) -> Measure:
    """Raises DgcnError, with the reason, if Java gives no answer within `timeout` seconds.

    The default allows two minutes, and one more for every 1,200 images.
    """
    lines = [
        " ||| ".join(["SCORE", *map(" ".join, group), " ".join(candidate)])
        for candidate, group in zip(candidates, references, strict=True)
    ]
    statistics = _align(lines, 120 + len(lines) / 20 if timeout is None else timeout)
    # A caption that matches a reference whole and in order is not fragmented at all.
    whole = (statistics[:, _ALIGNED] == statistics[:, _LENGTHS]).all(axis=1)
    statistics[whole & (statistics[:, _CHUNKS] == 1), _CHUNKS] = 0
    return Measure(statistics, _score)


def _align(lines: Sequence[str], timeout: float) -> np.ndarray:
    jar = _jar()
    if not (java := shutil.which("java")):
        raise DgcnError("there is no `java` on the PATH. Install a Java runtime.")
    command = [java, "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar)]
    try:
        finished = subprocess.run(
            [*command, "-", "-", "-stdio", "-l", "en", "-norm"],
            input="".join(f"{line}\n" for line in lines),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise DgcnError(f"Java had not finished after {timeout:g} s, and was stopped.") from None
    except OSError as error:
        raise DgcnError(f"{java} does not start: {error.strerror}.") from None
    # Java may print warnings of its own among the answers.
    rows = [line.split() for line in finished.stdout.splitlines() if line[:1].isdigit()]
    if finished.returncode or [len(row) for row in rows] != [_COLUMNS] * len(lines):
        said = (finished.stderr.strip() or finished.stdout.strip()).partition("\n")[0][:200]
        raise DgcnError(
            f"Java ended with status {finished.returncode} after {len(rows)} of {len(lines)} "
            f"captions, saying {said!r}."
        )
    return np.array(rows, np.float64)


def _jar() -> Path:
    package = importlib.util.find_spec("pycocoevalcap")
    for folder in (package and package.submodule_search_locations) or ():
        if (jar := Path(folder, "meteor", "meteor-1.5.jar")).is_file():
            return jar
    raise DgcnError("pycocoevalcap, which holds it, is missing. Run: pip install pycocoevalcap")


def _score(statistics: np.ndarray) -> np.ndarray:
    matches = statistics[..., _MATCHES].reshape(*statistics.shape[:-1], 4, 2, 2)
    matched = np.einsum("...kws,k,w->...s", matches, _MATCH_WEIGHTS, [_DELTA, 1 - _DELTA])
    function_words = statistics[..., _FUNCTION_WORDS]
    lengths = _DELTA * (statistics[..., _LENGTHS] - function_words) + (1 - _DELTA) * function_words
    with np.errstate(invalid="ignore", divide="ignore"):
        precision, recall = np.moveaxis(matched / lengths, -1, 0)
        mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = statistics[..., _CHUNKS] / statistics[..., _ALIGNED].mean(axis=-1)
    # Where no word matches, the ratios are undefined and the score is 0.
    return np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA))


def nltk_meteor(candidates: Sequence[Words], references: ByImage) -> Measure:
    """The mean over images. Raises DgcnError if WordNet is not installed."""
    from nltk.corpus import wordnet
    from nltk.stem import PorterStemmer
    from nltk.translate.meteor_score import meteor_score

    fix = "Run: python -m nltk.downloader wordnet"
    try:
        wordnet.ensure_loaded()
    except LookupError:
        raise DgcnError(f"NLTK has no WordNet. {fix}") from None
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise DgcnError(f"NLTK cannot read its WordNet ({error}). {fix}") from None
    # Left alone, NLTK stems and looks up each word anew for every pair of captions.
    stemmer = types.SimpleNamespace(stem=functools.cache(PorterStemmer().stem))
    synonyms = types.SimpleNamespace(synsets=functools.cache(wordnet.synsets))
    return Measure.mean_of(
        [
            meteor_score(group, candidate, stemmer=stemmer, wordnet=synonyms)
            for candidate, group in zip(candidates, references, strict=True)
        ]
    )
