"""llama.cpp's server on loopback, as `build_llama_cpp.py` leaves it. Its search is greedy."""

import base64
import contextlib
import functools
import http.client
import itertools
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, cast

from benchmarks.build_llama_cpp import LANGUAGE_MODEL, SERVER, TOWERS
from benchmarks.local_cluster import free_port
from benchmarks.timing import race
from dgcn_jax.pretrained.model import PretrainedModel
from dgcn_jax.pretrained.smolvlm.family import PROMPT
from dgcn_jax.pretrained.smolvlm.tokenizer import SmolTokenizer
from dgcn_jax.runtime.process import cores

HOST, SLOTS, SLOT_TOKENS, START_SECONDS = "127.0.0.1", 48, 256, 120


class LlamaForm(NamedTuple):
    tower: str
    flash_attention: str

    def __str__(self) -> str:
        return f"q8_0, tower in {self.tower}, flash attention {self.flash_attention}, {SLOTS} slots"


def missing_file(folder: Path) -> Path | None:
    files = (folder / name for name in (SERVER, LANGUAGE_MODEL, *TOWERS.values()))
    return next((file for file in files if not file.is_file()), None)


class LlamaPeer:
    def __init__(self, port: int, model: PretrainedModel) -> None:
        self._port, self._most = port, model.family.limit.tokens
        before, after = cast(SmolTokenizer, model.tokenizer).prompt(PROMPT)
        self._prompt_tokens = len(before) + model.family.grid**2 + len(after)

    def _ask(self, path: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection(HOST, self._port, 600)) as connection:
            method, content = ("POST", json.dumps(body)) if body else ("GET", None)
            connection.request(method, path, content, {"Content-Type": "application/json"})
            reply = connection.getresponse()
            if reply.status != http.client.OK:
                raise ConnectionError(f"llama.cpp answered {path} with {reply.read()!r}.")
            return json.load(reply)

    def is_ready(self) -> bool:
        with contextlib.suppress(ConnectionError):
            self._marker = self._ask("/props")["media_marker"]
            return True
        return False

    def _caption(self, photo: Path) -> str:
        text = f"<|im_start|>User:{self._marker}{PROMPT}<end_of_utterance>\nAssistant:"
        content = base64.b64encode(photo.read_bytes()).decode()
        request = {
            "prompt": {"prompt_string": text, "multimodal_data": [content]},
            "samplers": ["top_k"],
            "top_k": 1,
            "n_predict": self._most,
            "stop": ["."],
        }
        reply = self._ask("/completion", request)
        if (read := reply["tokens_evaluated"]) != self._prompt_tokens:
            raise ValueError(
                f"llama.cpp read {read} tokens, where one tile and our prompt have "
                f"{self._prompt_tokens}. Build it with build_llama_cpp.py, for this base."
            )
        return (reply["content"] + reply["stopping_word"]).strip()

    def caption(self, photos: Sequence[Path]) -> list[str]:
        """A slot that finishes takes the next photo at once."""
        with ThreadPoolExecutor(SLOTS) as threads:
            return list(threads.map(self._caption, photos))


@contextlib.contextmanager
def serving(folder: Path, model: PretrainedModel, form: LlamaForm) -> Iterator[LlamaPeer]:
    port = free_port()
    settings = {
        "--model": folder / LANGUAGE_MODEL,
        "--mmproj": folder / TOWERS[form.tower],
        "--flash-attn": form.flash_attention,
        "--parallel": SLOTS,
        "--ctx-size": SLOTS * SLOT_TOKENS,
        "--threads": cores(),
        "--cache-ram": 0,
        "--host": HOST,
        "--port": port,
    }
    # Without a cache of prompts, or a photo of the race would be read for nothing the second time.
    switches = "--no-cache-prompt", "--no-ui", "--offline"
    command = list(map(str, [folder / SERVER, *itertools.chain(*settings.items()), *switches]))
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            peer, deadline = LlamaPeer(port, model), time.monotonic() + START_SECONDS
            while not peer.is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise ConnectionError(f"llama.cpp did not start: {log.read()[-2000:]!r}")
                time.sleep(0.2)
            yield peer
        finally:
            server.terminate()


def fastest_form(folder: Path, model: PretrainedModel, photos: Sequence[Path]) -> LlamaForm:
    """One server at a time, since an idle one may still spin."""
    seconds = {}
    for form in itertools.starmap(LlamaForm, itertools.product(TOWERS, ("on", "off"))):
        with serving(folder, model, form) as peer:
            task = functools.partial(peer.caption, photos)
            seconds[form] = race({str(form): task}, 1)[str(form)].seconds
    return min(seconds, key=seconds.__getitem__)
