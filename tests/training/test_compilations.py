import dataclasses

import jax

from dgcn_jax.storage.files import Workdir
from dgcn_jax.training.loop import run_phase
from dgcn_jax.training.phases.supervised import supervised_phase
from tests.training.phases import tiny_setup


def test_nothing_is_compiled_after_each_shape_has_been_met(scenes, tmp_path):
    setup, events, counts = tiny_setup(scenes), [], []
    train = dataclasses.replace(setup.config.train, shapes=2, epochs=3)
    setup.config = dataclasses.replace(setup.config, train=train)

    def listen(event, *_, **__):
        events.append(event.endswith("backend_compile_duration"))

    def validate(params):
        images = next(setup.batches_to_decode(setup.data.images))
        setup.generator.best([(setup.generator.place(params), images)], setup.length)
        counts.append(sum(events))

    phase = dataclasses.replace(supervised_phase(setup, None), validate=validate)
    widths = {phase.batch(step)[0].text.inputs.shape[1] for step in range(phase.spans[0].end)}
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        run_phase(phase, Workdir(tmp_path), setup.config)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert counts == [len(widths) + 1] * 3 == [3, 3, 3]
