import subprocess
import sys

import pytest

from dgcn_jax.errors import DgcnError
from dgcn_jax.pretrained import specs
from dgcn_jax.pretrained.specs import choose_spec, make_spec
from dgcn_jax.values import ExtractorSpec


def test_defaults_fill_what_is_left_out():
    assert make_spec("resnet101", grid=10) == ExtractorSpec(
        "resnet101", "microsoft/resnet-101", input_size=224, grid=10
    )
    assert make_spec("detr", weights="someone/detector") == ExtractorSpec(
        "detr", "someone/detector", input_size=800, regions=36
    )


@pytest.mark.parametrize("given", ["mine", "./mine/", "~/mine"])
def test_a_local_folder_becomes_absolute(tmp_path, monkeypatch, given):
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert make_spec("resnet50", weights=given).weights == str(tmp_path.resolve() / "mine")


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("vgg", {}, "`extractor=vgg`.*siglip"),
        ("detr", {"grid": 6}, "`grid` does not apply"),
        ("siglip", {"regions": 36}, "`regions` does not apply"),
        ("detr", {"regions": 101}, "`regions` must be"),
        ("resnet50", {"grid": 0}, "`grid` must be"),
        ("resnet50", {"input_size": 8}, "`input_size` must be"),
        ("siglip", {"input_size": 384}, "`input_size=384` does not fit"),
        ("siglip", {"weights": ""}, "`weights` is empty"),
    ],
)
def test_impossible_settings_are_refused_by_name(name, settings, message):
    with pytest.raises(DgcnError, match=message):
        make_spec(name, **settings)


def test_imports_nothing_heavy():
    code = "import sys, dgcn_jax.pretrained.specs; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "numpy", "PIL", "huggingface_hub"} & set(modules)


def test_a_data_set_keeps_its_extractor():
    stored = make_spec("resnet50", grid=3)
    assert choose_spec(stored, "detr") == make_spec("detr")
    for given in ({}, {"grid": 3}, {"extractor": "resnet50"}):
        assert choose_spec(stored, **given) == stored


@pytest.mark.parametrize(
    ("backend", "installed", "given", "form"),
    [
        ("cpu", True, {}, "8bit"),
        ("gpu", True, {}, "bfloat16"),
        ("cpu", False, {}, "bfloat16"),
        ("cpu", True, {"extractor": "siglip"}, "8bit"),
        ("cpu", True, {"weights": "other/weights"}, "bfloat16"),
    ],
)
def test_the_default_takes_8_bits_only_where_they_pay(monkeypatch, backend, installed, given, form):
    monkeypatch.setattr("jax.default_backend", lambda: backend)
    monkeypatch.setattr("dgcn_jax.pretrained.siglip_8bit.can_run", lambda: installed)
    assert specs.choose_spec(None, **given).form == form
    assert specs.choose_spec(make_spec("siglip")).form == "bfloat16"
