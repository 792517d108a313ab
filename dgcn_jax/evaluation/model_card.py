"""The text of a model's card, in the model hub's form. It names no photo and no local folder."""

import re
from collections.abc import Mapping, Sequence

import huggingface_hub

import dgcn_jax
from dgcn_jax.captioning.variety import format_shares
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset
from dgcn_jax.evaluation.split import Evaluation
from dgcn_jax.metrics.scores import Scores
from dgcn_jax.retrieval.bank import MOST_CAPTIONS
from dgcn_jax.runtime.messages import one_field
from dgcn_jax.saved.export import TrainedModel
from dgcn_jax.values import SPLITS, ExtractorSpec

TASK = "image-to-text"
_GUESSES = (
    "It can name things that are not in the photo, and it repeats the habits and biases of the "
    "text that it was made from. Have a person read its captions before anyone relies on them."
)


def _literal(text: str) -> str:
    """A user's text as a code span, in which neither Markdown nor HTML has a meaning."""
    text = one_field(text).encode(errors="backslashreplace").decode()
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _features(source: Source) -> str:
    return _literal(str(source.exported()))


def _use(
    source: Source,
    holds_extractor: bool = False,
    imports: Sequence[str] = (),
    base: ExtractorSpec | None = None,
) -> list[str]:
    spec, flags, arguments, notes = source.extractor, "", "", []
    if spec and spec.is_local and not holds_extractor and spec != base:
        flags, arguments = " --weights DIR", ', weights="DIR"'
        notes += ["`DIR` holds the extractor's weights, which are not in this folder."]
    if base and base.is_local:
        flags, arguments = f"{flags} --base BASE", f'{arguments}, base="BASE"'
        notes += ["`BASE` holds the pretrained decoder's checkpoint, which is not in this folder."]
    if imports:
        flags, arguments = f"{flags} --allow-import", f"{arguments}, allow_import=True"
        notes += [f"It imports {' and '.join(map(_literal, imports))}, which runs that code."]
    if spec is None:
        notes += ["It reads no photos: it takes features like those that it was trained on."]
    given, image = ("photo.jpg", '"photo.jpg"') if spec else ("--features FILE", "regions")
    return [
        " ".join(["`MODEL` is this folder, or its `OWNER/NAME` on the model hub.", *notes]),
        f"```sh\ndgcn caption --model MODEL{flags} {given}\n```",
        "```python\nfrom dgcn_jax import Captioner\n\n"
        f'Captioner.load("MODEL"{arguments}).caption({image})\n```',
    ]


def _use_with_peft(model: TrainedModel) -> list[str]:
    if not (adapter := model.peft_adapter):
        return []
    facts = " It gives the model no facts, so a name or a date in its caption may be invented."
    return [
        "The folder is also a PEFT adapter. This needs `transformers` 5, `peft` and Pillow. Keep "
        "its prompt and its single tile, which are what the model learned from. It has none of "
        f"dgcn_jax's rules and checks.{facts * bool(model.fact_kinds)}",
        f"```python\n{adapter.script}\n```",
    ]


def _bullets(items: Mapping[str, object]) -> str:
    """Those of the texts that apply."""
    return "\n".join(f"- {text}" for text, applies in items.items() if applies)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def _card(
    title: str,
    summary: str,
    sections: Mapping[str, Sequence[str]],
    results: Sequence[huggingface_hub.EvalResult] = (),
) -> str:
    metadata = huggingface_hub.ModelCardData(
        library_name="dgcn_jax",
        pipeline_tag=TASK,
        tags=["image-captioning", "jax"],
        model_name=title if results else None,
        eval_results=list(results) or None,
    )
    made = f"Made with dgcn_jax {dgcn_jax.__version__}."
    parts = [f"---\n{metadata.to_yaml()}\n---", f"# {title}", f"{summary} {made}"]
    for heading, paragraphs in sections.items():
        parts += [f"## {heading}", *paragraphs]
    return "\n\n".join(parts) + "\n\n"


def bank_card(spec: ExtractorSpec, sentences: int) -> str:
    source = Source("photos", spec)
    limits = "It writes nothing new: a photo that none of its sentences fits still gets one."
    holds = {
        "`sentences.json`: every sentence, word for word.": True,
        "`bank.safetensors`: each sentence's vector.": True,
        "`frequencies.safetensors`: the phrases that they share.": True,
    }
    sections = {
        "Use": _use(source),
        "Data": [f"{sentences:,} sentences, and no photos."],
        "Scores": ["None were measured. `dgcn evaluate` scores it on captioned photos."],
        "Limits": [_bullets({limits: True, _GUESSES: True})],
        "What this folder holds of the data": [_bullets(holds)],
    }
    summary = (
        "It captions a photo with the sentence that its nearest sentences most agree with, by "
        f"features from {_features(source)}. It was not trained."
    )
    return _card("Image captioner from a bank of sentences", summary, sections)


def trained_card(model: TrainedModel, dataset: Dataset, scores: Mapping[str, Evaluation]) -> str:
    """`scores` are for each held-out split of its `dataset`. Their notes say if another's."""
    config, is_scenes = model.config, dataset.source.kind == "scenes"
    base, tuned = model.definition.base, model.definition.tuned
    summary = (
        f"Its encoder is {_literal(config.encoder)} and its decoder {_literal(config.decoder)}, "
        f"with {sum(x.size for x in model.params.values()):,} weights, as the {model.phase} stage "
        f"left them. It takes features from {_features(model.source)}"
        f"{', fine-tuned' if tuned else ''}."
    )
    knows = "It knows only images like those that it was trained on, and still captions others."
    if base:
        knows = "The pretrained model knows only English, and has probably seen COCO's photos."
        verb = "It is a fine-tune of" if model.params else "Unchanged, it is"
        summary = (
            f"{verb} {_features(model.features_from)}, which it names and does not hold. "
            f"It has {sum(x.size for x in model.params.values()):,} weights of its own."
        )
    if detector := model.definition.detector:
        summary += f" It finds a photo's objects with {_features(detector)}."
    limits = {
        knows: True,
        "It was trained on drawn shapes, and is of no use for photos.": is_scenes,
        _GUESSES: True,
        f"Its captions end at {model.limit.words} words.": True,
    }
    limits |= {f"On {split}: {text}": True for split in scores for text in scores[split].warnings}
    sections = {
        "Use": _use(model.source, bool(tuned), config.imports, base) + _use_with_peft(model),
        "Data": _data(model, dataset),
        "Scores": _scores(model, scores),
        "Limits": [_bullets(limits)],
        "What this folder holds of the data": _holds(model),
    }
    results = [
        huggingface_hub.EvalResult(
            task_type=TASK,
            dataset_type="custom",
            dataset_name="Built-in scenes" if is_scenes else "The author's data",
            dataset_split=split,
            metric_type=name.lower(),
            metric_name=name,
            metric_value=round(value, 1),
        )
        for split, found in scores.items()
        if not (split == "val" and model.learned_val and model.learned_val.scored_model)
        for name, value in found.scores.corpus.items()
    ]
    return _card("Image captioner", summary, sections, results)


def _data(model: TrainedModel, dataset: Dataset) -> list[str]:
    counts = {s: [len(dataset.examples[i].captions) for i in dataset.split(s)] for s in SPLITS}
    rows = [(split, f"{len(n):,}", f"{sum(n):,}") for split, n in counts.items() if n]
    parts = [_table(("Split", "Images", "Captions"), rows)] if rows else []
    if model.learned_val:
        parts += [f"It learned from {model.learned_val.images:,} val images too."]
    elif model.record and 0 < (own := model.record.images.own) < len(counts["train"]):
        parts += [f"It learned from a varied part of the train split, {own:,} images."]
    if model.bank.sentences:
        parts += [
            f"It learned from {len(model.bank.sentences.vectors):,} sentences without photos."
        ]
    if inherited := model.record and len(model.record.images.ids) - model.record.images.own:
        parts += [f"The models that it started from saw up to {inherited:,} other images."]
    return [*parts, f"The data set's fingerprint is `{dataset.fingerprint}`."]


def _cells(scores: Scores) -> dict[str, str]:
    cell, intervals = (
        "{:.1f}" if scores.are_few else "{:.1f} ({:.1f} to {:.1f})",
        scores.intervals(),
    )
    return {name: cell.format(value, *intervals[name]) for name, value in scores.corpus.items()}


def _scores(model: TrainedModel, scores: Mapping[str, Evaluation]) -> list[str]:
    if not scores:
        return ["No images were held out, so nothing has checked this model."]
    columns = [_cells(found.scores) for found in scores.values()]
    names = (name for name in columns[0] if all(name in column for column in columns))
    rows = [[name, *(column[name] for column in columns)] for name in names]
    intervals = ", with 95% intervals" * (not all(x.scores.are_few for x in scores.values()))
    chosen = " Training makes its choices by val, so test is the fairer." * (len(scores) > 1)
    return [
        f"Times 100{intervals}, by {model.decode}.{chosen} "
        "Scores on other data cannot be compared with these.",
        *dict.fromkeys(note for found in scores.values() for note in found.notes),
        _table(["Score", *scores], rows),
        "\n".join(f"- On {split}. {format_shares(one.checks)}" for split, one in scores.items()),
    ]


def _holds(model: TrainedModel) -> list[str]:
    bank, quotes, kind = model.bank, model.bank.captions is not None, model.tokenizer.kind
    has_vocabulary = not model.tokenizer.is_pretrained
    items = {
        "`bank.safetensors`: a vector of each training image's features, which tells what it "
        "shows.": len(bank.vectors),
        "`bank.safetensors`: a vector of each sentence.": bank.sentences,
        f"`bank.safetensors`: **the training captions**, up to {MOST_CAPTIONS} of each image, and "
        "any sentences, as tokens that anyone can read back.": quotes,
        f"`vocabulary.json`: {kind} of the training text, names included.": has_vocabulary,
        f"`frequencies.safetensors`: how rare each word {'and phrase ' * quotes}is.": True,
        "`capitals.safetensors`: the capitalised words that it may write with no fact, as hashes "
        "and first tokens. Among them may be names that no fact explained.": model.grounding,
        "The weights, from which the model may repeat a training caption word for word, with any "
        "names in it.": True,
    }
    text = "" if quotes else " No caption or sentence."
    return [f"No photos, and none of their names.{text}", _bullets(items)]
