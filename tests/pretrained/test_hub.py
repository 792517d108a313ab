import logging
from types import SimpleNamespace

import huggingface_hub
import pytest

from dgcn_jax.pretrained import hub


@pytest.mark.parametrize("is_cached", [False, True])
def test_the_size_of_a_download_is_said_before_it_and_only_then(is_cached, tmp_path, monkeypatch):
    events = []
    stand_ins = {
        "try_to_load_from_cache": lambda *_, **__: "model.safetensors" if is_cached else None,
        "get_hf_file_metadata": lambda _: SimpleNamespace(size=2_029_990_624),
        "hf_hub_download": lambda _, name, **__: events.append("fetched") or tmp_path / name,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(huggingface_hub, name, stand_in)
    monkeypatch.setattr(logging.getLogger(hub.__name__), "info", events.append)
    hub.fetch("us/net", ["model.safetensors"], None, "")
    said = ["Downloading us/net (2.0 GB). That is needed only once."]
    assert events == [*said * (not is_cached), "fetched"]
