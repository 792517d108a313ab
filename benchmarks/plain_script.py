"""Captions a folder as a short `transformers` script would: one tile, a beam of 3, and no rule.

With --captions, it first fine-tunes as a short PEFT script would, and then searches greedily.
"""

import argparse
import collections
import csv
import json
import random
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from tqdm import tqdm

BASE = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct@4cde9d208e19519c36917aa170fffc7e381aa0ad"
REQUEST = "Provide a one-sentence caption for the provided image."
END = "<end_of_utterance>"
PROMPT = f"<|im_start|>User:<image>{REQUEST}{END}\nAssistant:"
BEAM, LENGTH_PENALTY, MOST_TOKENS, BATCH = 3, 0.3, 80, 8
RANK, RATE, WARMUP_STEPS, TRAINING_BATCH = 8, 1e-3, 4, 4


def load(base: str) -> tuple[Any, Any]:
    name, _, revision = base.partition("@")
    at = {"revision": revision or None}
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, **at)
    tower = model.config.vision_config
    processor = transformers.Idefics3Processor(  # SmolVLM2's own also needs torchvision, for video.
        transformers.Idefics3ImageProcessorPil.from_pretrained(
            name, do_image_splitting=False, **at
        ),
        transformers.AutoTokenizer.from_pretrained(name, **at),
        image_seq_len=(tower.image_size // tower.patch_size // model.config.scale_factor) ** 2,
    )
    return model, processor


def read(processor: Any, photos: list[Path]) -> Any:
    return processor([[Image.open(x)] for x in photos], [PROMPT] * len(photos), return_tensors="pt")


def fine_tune(model: Any, processor: Any, captions: dict[Path, list[str]]) -> Any:
    """One epoch. A photo passes the tower once, and each of its captions has a row."""
    import peft

    torch.manual_seed(0)
    tuned = peft.get_peft_model(
        model, peft.LoraConfig(r=RANK, target_modules=".*text_model.*_proj")
    )
    weights = [one for one in tuned.parameters() if one.requires_grad]
    photos = random.Random(0).sample(sorted(captions), len(captions))
    batches = [photos[n : n + TRAINING_BATCH] for n in range(0, len(photos), TRAINING_BATCH)]
    optimiser = torch.optim.AdamW(weights, RATE)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, WARMUP_STEPS, len(batches))
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    for batch in tqdm(batches):
        inputs = read(processor, batch)
        rows = [n for n, photo in enumerate(batch) for _ in captions[photo]]
        texts = [f" {caption}{END}" for photo in batch for caption in captions[photo]]
        answers = processor.tokenizer(
            texts, add_special_tokens=False, padding=True, padding_side="right", return_tensors="pt"
        )
        prompts = inputs["input_ids"][rows]
        labels = answers["input_ids"].masked_fill(answers["attention_mask"] == 0, -100)
        with torch.autocast("cpu", torch.bfloat16, has_bfloat16):
            with torch.no_grad():
                seen = model.get_image_features(inputs["pixel_values"])
            seen.pooler_output = [seen.pooler_output[row] for row in rows]
            loss = tuned(
                input_ids=torch.cat([prompts, answers["input_ids"]], dim=1),
                mm_encoder_outputs={"image": seen},
                labels=torch.cat([torch.full_like(prompts, -100), labels], dim=1),
                use_cache=False,
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return tuned.merge_and_unload()


@torch.no_grad()
def caption_all(model: Any, processor: Any, photos: list[Path], beam: int = BEAM) -> list[str]:
    """The beams share one pass over the photo and the prompt, which changes only the time."""
    search = {"num_beams": beam, "length_penalty": LENGTH_PENALTY} if beam > 1 else {}
    end, captions = processor.tokenizer.convert_tokens_to_ids(END), []
    for start in tqdm(range(0, len(photos), BATCH)):
        inputs = read(processor, photos[start : start + BATCH])
        ids = inputs["input_ids"]
        seen = model.model(ids[:, :-1], pixel_values=inputs["pixel_values"], use_cache=True)
        cache = seen.past_key_values
        cache.batch_repeat_interleave(beam)
        written = model.generate(
            ids,
            attention_mask=inputs["attention_mask"],
            past_key_values=cache,
            use_cache=True,
            max_new_tokens=MOST_TOKENS,
            eos_token_id=end,
            pad_token_id=end,
            **search,
        )
        captions += processor.batch_decode(written[:, ids.shape[1] :], skip_special_tokens=True)
    return [caption.strip() for caption in captions]


def read_captions(table: Path, folder: Path) -> dict[Path, list[str]]:
    captions = collections.defaultdict(list)
    with table.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            captions[folder / row["image"]].append(row["caption"].strip())
    return captions


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="of the photos to caption")
    parser.add_argument("output", type=Path, nargs="?", help="a COCO results file")
    parser.add_argument("--captions", type=Path, help="a CSV with the columns image and caption")
    parser.add_argument("--images", type=Path, default=Path(), help="the folder of its photos")
    parser.add_argument("--base", default=BASE, help="a folder, or OWNER/NAME[@COMMIT]")
    args = parser.parse_args(arguments)
    if not args.output and (args.folder or not args.captions):
        parser.error("give a folder and an output file, or --captions, or both")
    model, processor = load(args.base)
    if args.captions:
        start, captions = time.perf_counter(), read_captions(args.captions, args.images)
        model = fine_tune(model, processor, captions)
        print(f"Trained on {len(captions)} photos in {time.perf_counter() - start:.1f} s")
    if args.output:
        photos = sorted(args.folder.iterdir())
        written = caption_all(model, processor, photos, 1 if args.captions else BEAM)
        rows = [{"image_id": x.name, "caption": y} for x, y in zip(photos, written, strict=True)]
        args.output.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
