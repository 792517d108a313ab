"""Files of sentences to a model that needs no training, or to a data set's table of them."""

from collections.abc import Iterable, Sequence

import numpy as np

from dgcn_jax.captioning.bank_model import save_bank
from dgcn_jax.config.schema import STORED_NEIGHBOURS
from dgcn_jax.data.source import Source
from dgcn_jax.errors import DgcnError
from dgcn_jax.evaluation.model_card import bank_card
from dgcn_jax.features.sentences import sentence_vectors
from dgcn_jax.options import BankOptions, part
from dgcn_jax.pretrained.networks import load_network
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.pretrained.weights import checkpoint_of, pinned
from dgcn_jax.readers.captions.reading import CaptionOptions
from dgcn_jax.readers.captions.sentences import read_sentences
from dgcn_jax.retrieval.bank import Sentences
from dgcn_jax.retrieval.neighbours import Index
from dgcn_jax.saved.model_folder import write_card
from dgcn_jax.text.tokenizer import tokenize
from dgcn_jax.values import CaptionedImage

EXTRACTOR = "siglip"


def make_bank(options: BankOptions) -> str:
    """Returns a summary. It may replace an earlier bank, and nothing else."""
    out = options.out
    if not options.sentences:
        raise DgcnError("Give `sentences=FILE`.")
    if out.is_file() or (any(out.glob("[!.]*")) and not (out / "sentences.json").exists()):
        raise DgcnError(f"{out} holds other files. Give a new or empty folder as `out`.")
    spec = make_spec(EXTRACTOR, weights=options.weights, input_size=options.input_size)
    texts = read_sentences(options.sentences, part(CaptionOptions, options))
    spec = pinned(spec)
    load_network(spec)  # So that weights which cannot read photos are refused before the long part.
    save_bank(out.resolve(), spec, texts, sentence_vectors(checkpoint_of(spec), texts))
    write_card(out, bank_card(spec, len(texts)))
    return f"Wrote {out}, which captions photos from {len(texts):,} sentences."


def check_sentences(texts: Sequence[str], source: Source) -> None:
    if not source.embeds:
        raise DgcnError(
            f"Sentences are matched to photos by SigLIP's embeddings, and the features are from "
            f"{source}. Prepare the photos anew with `extractor={EXTRACTOR}`, or "
            "leave out `sentences`."
        )
    if len(texts) < 2:
        raise DgcnError("A sentence is learned from its neighbours. Give at least two.")


def without_held_out(
    texts: Sequence[str], images: Iterable[CaptionedImage], notes: list[str]
) -> list[str]:
    """A held-out photo's caption in the bank would raise its own score."""
    held_out = {
        tuple(tokenize(caption))
        for image in (images if texts else ())
        if image.split != "train"
        for caption in image.captions
    }
    kept = [text for text in texts if tuple(tokenize(text)) not in held_out]
    if dropped := len(texts) - len(kept):
        notes.append(f"Left out {dropped:,} sentences that are captions of held-out photos.")
    return kept if len(kept) > 1 else []


def embedded(texts: Sequence[str], source: Source) -> Sentences:
    assert source.extractor is not None
    vectors = sentence_vectors(checkpoint_of(source.extractor), texts)
    count = min(STORED_NEIGHBOURS, len(texts) - 1)
    return Sentences(texts, vectors, Index(vectors).nearest(vectors, count, np.arange(len(texts))))
