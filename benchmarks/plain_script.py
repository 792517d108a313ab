"""Captions a folder as a short `transformers` script would: one tile, a beam of 3, and no rule."""

import argparse
import json
from pathlib import Path

import torch
import transformers
from PIL import Image
from tqdm import tqdm

NAME = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
REVISION = "4cde9d208e19519c36917aa170fffc7e381aa0ad"
REQUEST = "Provide a one-sentence caption for the provided image."
BEAM, LENGTH_PENALTY, MOST_TOKENS, BATCH = 3, 0.3, 80, 8


@torch.no_grad()
def caption_all(photos: list[Path]) -> list[str]:
    """The beams share one pass over the photo and the prompt, which changes only the time."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(NAME, revision=REVISION)
    processor = transformers.Idefics3Processor(  # SmolVLM2's own also needs torchvision, for video.
        transformers.Idefics3ImageProcessorPil.from_pretrained(NAME, revision=REVISION),
        transformers.AutoTokenizer.from_pretrained(NAME, revision=REVISION),
        image_seq_len=64,
    )
    prompt = f"<|im_start|>User:<image>{REQUEST}<end_of_utterance>\nAssistant:"
    captions = []
    for start in tqdm(range(0, len(photos), BATCH)):
        images = [[Image.open(photo)] for photo in photos[start : start + BATCH]]
        inputs = processor(
            images, [prompt] * len(images), do_image_splitting=False, return_tensors="pt"
        )
        ids = inputs["input_ids"]
        read = model.model(ids[:, :-1], pixel_values=inputs["pixel_values"], use_cache=True)
        cache = read.past_key_values
        cache.batch_repeat_interleave(BEAM)
        written = model.generate(
            ids,
            attention_mask=inputs["attention_mask"],
            past_key_values=cache,
            num_beams=BEAM,
            length_penalty=LENGTH_PENALTY,
            max_new_tokens=MOST_TOKENS,
        )
        captions += processor.batch_decode(written[:, ids.shape[1] :], skip_special_tokens=True)
    return [caption.strip() for caption in captions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path, help="a COCO results file")
    args = parser.parse_args()
    photos = sorted(args.folder.iterdir())
    pairs = zip(photos, caption_all(photos), strict=True)
    rows = [{"image_id": photo.name, "caption": caption} for photo, caption in pairs]
    args.output.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
