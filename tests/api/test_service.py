"""The manual's web service, on a tiny random checkpoint."""

import functools
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from wsgiref.simple_server import make_server

import jax
import pytest
import requests

from dgcn_jax import Captioner

PAGE = Path(__file__).parents[2] / "docs/how-to/serve.md"


@pytest.mark.slow
def test_after_the_warm_up_a_service_compiles_nothing(tiny_smolvlm, picture, tmp_path, monkeypatch):
    monkeypatch.setattr(Captioner, "load", functools.partial(Captioner.load, base=tiny_smolvlm))
    service, compiled = {"__name__": "service"}, []
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], service)
    captioner, photo = service["captioner"], tmp_path / "photo.jpg"
    picture(90, 60).save(photo)

    def listen(event, *_, **__):
        compiled.append(event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    with make_server("127.0.0.1", 0, service["app"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        post = functools.partial(requests.post, f"http://127.0.0.1:{server.server_port}")
        try:
            good, bad = post(photo.read_bytes()), post(b"no photo")
            for count in (2, 3, 7, 11, 19):
                assert captioner.caption_all([photo] * count) == [good.text] * count
            for text in ("Two dogs", "A dog runs on the gravel"):
                assert captioner.using(prefix=text).caption(photo).startswith(text)
                captioner.using(prompt=text).caption(photo)
            assert not any(compiled)
            captioner.using(beam=2).caption(photo)
            assert any(compiled)
        finally:
            server.shutdown()
            jax.monitoring.unregister_event_duration_listener(listen)
    assert (good.status_code, bad.status_code) == (200, 400) and "Cannot read" in bad.text


@pytest.mark.parametrize("chosen", [None, "mine"])
def test_compilations_are_kept_where_jax_was_imported_first(chosen, tmp_path):
    program = f"import jax; jax.config.update('jax_compilation_cache_dir', {chosen!r})\n"
    program += "import dgcn_jax; dgcn_jax.score(['a'] * 2, [['a']] * 2)\n"
    program += "print(jax.config.jax_compilation_cache_dir)"
    env = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    env["XDG_CACHE_HOME"] = str(tmp_path)
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert printed.strip() == (chosen or f"{tmp_path}/dgcn_jax/compiled")
