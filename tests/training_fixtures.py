import logging

import pytest

from dgcn_jax.data.scenes import write_scenes
from dgcn_jax.data.store import Dataset
from tests.training.phases import tiny_setup


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, 40)
    return Dataset(folder)


@pytest.fixture(scope="session")
def setup(scenes):
    """Three unequal folds of 32 training scenes, with dropout on."""
    return tiny_setup(scenes)


@pytest.fixture
def messages_of():
    """From a logger's name to a list that grows by its messages, whoever else handles them."""
    undo = []

    def listen(name, level=logging.INFO):
        messages, logger, handler = [], logging.getLogger(name), logging.Handler(level)
        handler.emit = lambda record: messages.append(record.getMessage())
        undo.append((logger, handler, logger.level))
        logger.addHandler(handler)
        logger.setLevel(level)
        return messages

    yield listen
    for logger, handler, level in undo:
        logger.removeHandler(handler)
        logger.setLevel(level)
