"""What a run takes from the machine, the bucket and the model hub."""

import dataclasses

import jax

from dgcn_jax.saved.export import TrainedModel
from tests.runtime.test_devices import products
from tests.training.phases import make_phase, tiny_setup


def test_a_search_in_float32_asks_for_unrounded_products(scenes):
    setup = tiny_setup(scenes)
    phase = make_phase(setup, "cross-entropy")
    inputs = [(phase.params, phase.batch(0)[0].images)]
    assert products(jax.jit(lambda inputs: setup.generator.best(inputs, 3)), inputs) == {True}


def test_a_model_keeps_its_extractors_revision(photo_run, tmp_path):
    model, revision = TrainedModel.load(photo_run / "run/model"), "a" * 40
    spec = dataclasses.replace(model.source.extractor, weights="us/net", revision=revision)
    source = dataclasses.replace(model.source, extractor=spec)
    definition = dataclasses.replace(model.definition, source=source)
    dataclasses.replace(model, definition=definition).save(tmp_path / "model")
    assert TrainedModel.load(tmp_path / "model").extractors(None) == {"grid": spec}


def test_a_mistaken_command_does_not_take_a_bucket_over(dgcn, photo_run, bucket, storage):
    for file in (photo_run / "run").rglob("*"):
        if file.is_file():
            storage.put(f"run/{file.relative_to(photo_run / 'run')}", file.read_bytes())
    before = storage.files()
    flags = f"--config.data.dir={photo_run}/data", "--config.seed=99", f"--workdir={bucket}/run"
    assert "belongs to another run" in dgcn("train", "--config=dual_gcn", *flags, fails=True).err
    assert storage.files() == before
