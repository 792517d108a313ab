"""Our LoRA weights as PEFT names them on the `transformers` model, and the code that runs them."""

import json
import re

import numpy as np

from dgcn_jax.config.schema import DecodeConfig
from dgcn_jax.pretrained.family import PeftAdapter
from dgcn_jax.text.lengths import Limit
from dgcn_jax.types import Params
from dgcn_jax.values import ExtractorSpec

_OURS = re.compile(r"layers\.(?P<matrix>\w+\.\w+)\.adapter\.lora_(?P<factor>[ab])")
_LAYERS = "model.text_model.layers"
_SCRIPT = """\
import peft
import transformers

base = {base}
revision = {revision}
model = transformers.AutoModelForImageTextToText.from_pretrained(
    base, revision=revision, dtype="float32"
)
model = peft.PeftModel.from_pretrained(model, "MODEL")
tokenizer = transformers.AutoTokenizer.from_pretrained(base, revision=revision)
one_tile = transformers.Idefics3ImageProcessorPil.from_pretrained(
    base, revision=revision, do_image_splitting=False, do_resize=False
)
processor = transformers.Idefics3Processor(one_tile, tokenizer, image_seq_len={tokens})

prompt = "<|im_start|>User:<image>{request}<end_of_utterance>\\nAssistant:"
inputs = processor([transformers.image_utils.load_image("photo.jpg")], prompt, return_tensors="pt")
end = tokenizer.convert_tokens_to_ids("<end_of_utterance>")
special = [token for token in tokenizer.added_tokens_decoder if token != end]
search = dict(num_beams={beam}, length_penalty={length_penalty}, max_new_tokens={length})
ids = model.generate(
    **inputs, **search, eos_token_id=end, pad_token_id=end, suppress_tokens=special, use_cache=True
)
print(tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True).strip())"""


def in_peft_layout(
    lora: Params, base: ExtractorSpec, request: str, search: DecodeConfig, limit: Limit
) -> PeftAdapter | None:
    """Our own numbering of tokens does not matter, since the embedding and head have no LoRA."""
    weights, matrices = {}, set()
    for name, layers in lora.items():
        if not (ours := _OURS.fullmatch(name)):
            return None
        matrices.add(re.escape(ours["matrix"]))
        ending = f"{ours['matrix']}.lora_{ours['factor'].upper()}.weight"
        for number, factor in enumerate(np.asarray(layers)):
            weights[f"base_model.model.{_LAYERS}.{number}.{ending}"] = factor.T
    rank = next(len(factor) for name, factor in weights.items() if ".lora_A." in name)
    config = {
        "peft_type": "LORA",
        "base_model_name_or_path": base.weights or None,
        "revision": base.revision,
        "r": rank,
        "lora_alpha": rank,  # PEFT scales by lora_alpha / r.
        # By their whole paths, since the vision tower has a q_proj too.
        "target_modules": rf"{re.escape(_LAYERS)}\.\d+\.({'|'.join(sorted(matrices))})",
        "inference_mode": True,
    }
    script = _SCRIPT.format(
        base=json.dumps(base.weights or "BASE"),
        revision=json.dumps(base.revision) if base.revision else None,
        tokens=(base.grid or 0) ** 2,
        request=request,
        beam=search.beam,
        length_penalty=search.length_penalty,
        length=limit.tokens + 1,
    )
    return PeftAdapter(config, weights, script)
