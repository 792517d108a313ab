import dataclasses
import itertools

import jax
import numpy as np
import pytest

from benchmarks.setups import set_up
from dgcn_jax.config.variants import ALIASES, DEFAULTS, TABLES, VARIANTS
from dgcn_jax.data.grid import grid_boxes
from dgcn_jax.data.source import Source
from dgcn_jax.data.store import Dataset, writing
from dgcn_jax.models.scratch import DECODERS, ENCODERS
from dgcn_jax.pretrained.specs import make_spec
from dgcn_jax.training.phases.supervised import MOST_PASSES, supervised_phase
from dgcn_jax.types import END, PAD
from dgcn_jax.values import CaptionedImage, Regions
from tests.training.phases import SIZES, first_step, make_phase, tiny_setup

CONFIGS = {"dual_gcn": "dual_gcn:small", "gated_graph": "context_attention:small"}
EVERY_VARIANT = [(encoder, name) for encoder in VARIANTS for name in VARIANTS[encoder]]


@pytest.fixture(scope="module")
def grids(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("grids"), np.random.default_rng(0)
    images = [
        CaptionedImage(str(n), ("a dog", "a red cat", "cat"), split="train") for n in range(16)
    ]
    with writing(folder, Source("photos", make_spec("resnet101", grid=10))) as writer:
        for image in images:
            regions = Regions(random.random((100, 4)), grid_boxes((0, 0, 9, 9), 10), (9, 9))
            writer.shards.add(image.id, "", regions)
        writer.shards.finish()
        writer.commit([(image, writer.shards.stored[image.id]) for image in images])
    return Dataset(folder)


def variant(grids, encoder, name):
    sizes = SIZES | {"encoder_layers": 0, "decoder_layers": 1}
    tiny = {f"model.{field}": value for field, value in sizes.items()}
    setup = set_up(CONFIGS[encoder], grids, tiny, name)
    ordered = setup.config.curriculum.schedule != "none"
    return setup, supervised_phase(setup, np.arange(len(setup.data.pairs)) if ordered else None)


def test_the_tables_have_the_papers_rows():
    sizes = {e: {n: len(table.published) for n, table in TABLES[e].items()} for e in TABLES}
    assert sizes == {"dual_gcn": {3: 11, 4: 7, 5: 5}, "gated_graph": {1: 6, 2: 6, 4: 7, 5: 7}}
    for encoder, tables in TABLES.items():
        rows = {ALIASES.get(name, name) for table in tables.values() for name in table.published}
        assert rows == set(VARIANTS[encoder])


@pytest.mark.parametrize("encoder", VARIANTS)
def test_variants_differ_in_function_or_plan_unless_declared_one(grids, encoder):
    seen = {}
    for name in VARIANTS[encoder]:
        _, phase = variant(grids, encoder, name)
        batch = phase.batch(phase.spans[-1].end - 1)[0]
        function = jax.make_jaxpr(phase.loss)(phase.params, batch, jax.random.key(0))
        constants = [np.asarray(x).tobytes() for x in function.consts]
        identity = (function.pretty_print(), *constants, *(span.name for span in phase.spans))
        assert seen.setdefault(identity, name) == DEFAULTS.get(name, name)


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "name"), [v for v in EVERY_VARIANT if v[1] not in DEFAULTS])
def test_every_variant_takes_a_step_and_decodes(grids, encoder, name):
    setup, phase = variant(grids, encoder, name)
    state, metrics = first_step(phase)
    assert 0 < metrics["gradient_norm"] < np.inf
    images = next(setup.batches_to_decode(setup.data.images[:2]))
    assert setup.generator.best([(state.params, images)], setup.length, beam=2)[:2, 0].all()


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "decoder"), list(itertools.product(ENCODERS, DECODERS)))
@pytest.mark.parametrize("stage", ["review", "self-critical"])
def test_every_encoder_works_with_every_decoder_in_every_stage(scenes, encoder, decoder, stage):
    setup = tiny_setup(scenes, {"encoder": encoder, "decoder": decoder})
    assert 0 < first_step(make_phase(setup, stage))[1]["gradient_norm"] < np.inf


def test_a_curriculum_within_the_epochs_takes_the_steps_of_a_run_without_one(grids):
    setup, added = variant(grids, "dual_gcn", "Dual-GCN+CL")
    within = dataclasses.replace(setup.config.curriculum, within_epochs=True, counted_by="steps")
    setup.config = dataclasses.replace(setup.config, curriculum=within)
    phases = [supervised_phase(setup, d) for d in (np.arange(len(setup.data.pairs)), None)]
    assert phases[0].spans[-1] == phases[1].spans[-1]
    assert phases[0].optimiser.rate(30) == phases[1].optimiser.rate(30)
    assert added.spans[-1].end > phases[1].spans[-1].end


def test_a_curriculum_counted_by_captions_sees_those_of_a_run_without_one(grids):
    setup, _ = variant(grids, "dual_gcn", "Dual-GCN+CL")
    fair = dataclasses.replace(setup.config.curriculum, within_epochs=True)
    train = dataclasses.replace(setup.config.train, epochs=2, min_epoch_steps=0)

    def targets(difficulty, **changes):
        curriculum = dataclasses.replace(fair, folds=3, **changes)
        setup.config = dataclasses.replace(setup.config, train=train, curriculum=curriculum)
        phase = supervised_phase(setup, difficulty)
        return [np.asarray(phase.batch(n)[0].text.targets) for n in range(phase.spans[-1].end)]

    lengths = np.array(list(map(len, setup.data.pairs.tokens)))
    runs = [targets(None), targets(lengths), targets(lengths, shuffled=True)]
    seen = [sum((batch == END).sum() for batch in run) for run in runs]
    assert seen == pytest.approx([2 * 48] * 3, abs=3)  # Half of a step's captions.
    assert len(runs[1]) > len(runs[0])
    easiest, shuffled = (np.concatenate([b.ravel() for b in run[:2]]) for run in runs[1:])
    (cat,) = setup.data.tokenizer.encode("cat")[:-1]
    assert set(easiest) == {PAD, END, cat} < set(shuffled)


def test_an_epoch_passes_over_a_small_data_set_several_times(grids):
    def steps(least):
        fields = {"train.min_epoch_steps": least, "train.epochs": 1}
        return supervised_phase(set_up("dual_gcn:small", grids, fields), None).spans[0].end

    assert [steps(least) for least in (0, 24, 10**6)] == [8, 24, 8 * MOST_PASSES]
