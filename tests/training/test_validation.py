import jax
import numpy as np
import pytest

from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.data.store import Dataset
from tests.training.phases import tiny_setup


def test_the_loss_is_the_mean_over_the_validation_captions_tokens(tmp_path):
    write_scenes(tmp_path, 60)
    setup = tiny_setup(dataset := Dataset(tmp_path))
    params, held = setup.first_params(0), dataset.split("val")
    # With no output weights, the model gives every token its bias, whatever it has seen.
    bias = np.random.default_rng(0).normal(size=len(setup.data.tokenizer)).astype(np.float32)
    params["decoder.words.output.kernel"] = 0 * params["decoder.words.output.kernel"]
    found = setup.validation(
        params | {"decoder.words.bias": bias},
        lambda indices: setup.stored().batches(indices, setup.generator.mesh, 4),
    )
    texts = [text for index in held for text in dataset.examples[index].captions]
    tokens = np.concatenate([setup.data.tokenizer.encode(x)[: setup.length] for x in texts])
    assert found.loss == pytest.approx(-float(jax.nn.log_softmax(bias)[tokens].mean()), rel=1e-5)
    assert [one["image_id"] for one in found.samples] == [dataset.examples[i].id for i in held]
