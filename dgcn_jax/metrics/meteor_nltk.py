"""NLTK's METEOR. It follows an older definition and runs far above the one that papers report."""

import functools
import types
import zipfile
from collections.abc import Sequence

from dgcn_jax.errors import DgcnError
from dgcn_jax.metrics.measure import Measure
from dgcn_jax.metrics.ngrams import ByImage, Words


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
