"""A run goes on with the preset that it began with, whatever has become of that preset."""

import dataclasses

import pytest

from dgcn_jax.config import settings as module
from dgcn_jax.config.settings import Settings

DATA = {"data.dir": "data"}


@pytest.fixture
def said(monkeypatch):
    messages = []
    monkeypatch.setattr(module.log, "info", messages.append)
    return messages


@pytest.fixture
def header():
    """Of a run from a time when `small` had 3 epochs and beam 7, and no `model.graph_form`."""
    then = {"train.epochs": 3, "decode.beam": 7}
    settings = Settings.of("dual_gcn:small", DATA | then)
    config = dataclasses.asdict(settings.config())
    del config["model"]["graph_form"]
    return {
        "format_version": 2,
        "config": config,
        "preset": settings.preset | {"values": settings.preset["values"] | then},
    }


def test_the_old_values_stay_and_are_named_once(header, said):
    settings = Settings.of("dual_gcn:small", DATA).continuing(header)
    config = settings.config()
    assert (config.train.epochs, config.decode.beam, config.model.graph_form) == (3, 7, "dense")
    assert settings.preset["values"]["decode.beam"] == 7
    (message,) = said
    assert "train.epochs=3" in message


def test_a_flag_wins_even_with_todays_value(header):
    today = Settings.of("dual_gcn:small", DATA).config().decode.beam
    config = (
        Settings.of("dual_gcn:small", DATA | {"decode.beam": today}).continuing(header).config()
    )
    assert (config.train.epochs, config.decode.beam) == (3, today)


def test_a_users_file_keeps_what_it_takes_from_ours_and_its_own_edits_count(header, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from dgcn_jax.configs import dual_gcn\n"
        "def get_config():\n"
        "    config = dual_gcn.get_config('small')\n"
        "    config.train.epochs += 0\n"
        "    config.curriculum.update(schedule='none', folds=4)\n"
        "    return config\n"
    )
    config = Settings.of(str(tmp_path / "mine.py"), DATA).continuing(header).config()
    today = Settings.of("dual_gcn:small", DATA).config().train.epochs
    assert (config.train.epochs, config.decode.beam) == (today, 7)
    assert config.curriculum.schedule == "none"


def test_another_preset_takes_nothing_and_an_unchanged_one_says_nothing(header, said):
    paper = Settings.of("dual_gcn:paper", DATA)
    assert paper.continuing(header).config() == paper.config()
    small = Settings.of("dual_gcn:small", DATA)
    own = {
        "format_version": 3,
        "config": dataclasses.asdict(small.config()),
        "preset": small.preset,
    }
    assert small.continuing(own).config() == small.config()
    assert not said


def test_a_flag_for_the_beam_means_beam_search_and_a_row_brings_its_curriculum():
    assert Settings.of("dual_gcn:small", DATA).config().decode.search == "consensus"
    settings = Settings.of("dual_gcn:small", DATA | {"decode.beam": 3})
    assert settings.config().decode.search == "beam"
    assert settings.config().curriculum.schedule == "none"
    assert settings.config("Dual-GCN+CL").curriculum.schedule == "annealing"
    lean = Settings.of("dual_gcn:small", DATA | {"curriculum.reviewers_at_once": 2})
    assert lean.config().curriculum.schedule == "none"
    tuned = Settings.of("dual_gcn:small", DATA | {"curriculum.folds": 4})
    assert tuned.config().curriculum.schedule == "annealing"


@pytest.mark.parametrize("phase", ["train", "self_critical"])
def test_the_decay_follows_the_epochs_unless_it_is_set_or_off(phase):
    def decay(preset, **given):
        fields = DATA | {f"{phase}.{name}": value for name, value in given.items()}
        return getattr(Settings.of(preset, fields).config(), phase).decay_epochs

    assert [decay("dual_gcn:small", epochs=n) for n in (3, 30)] == [3, 30]
    assert decay("dual_gcn:small", epochs=3, decay_epochs=5.0) == 5
    assert decay("context_attention:paper", epochs=3) == 0


def test_a_run_of_format_2_keeps_its_decay_and_stops_quoting_its_neighbours():
    settings = Settings.of("dual_gcn:small", DATA | {"train.epochs": 3})
    then = settings.overriding({"train.decay_epochs": 12.0, "model.word_neighbours": 16}).config()
    preset = settings.preset | {"values": settings.preset["values"] | {"model.word_neighbours": 16}}
    header = {"format_version": 2, "config": dataclasses.asdict(then), "preset": preset}
    config = settings.continuing(header).config()
    assert (config.train.decay_epochs, config.model.word_neighbours) == (12, 0)


def test_a_starting_model_gives_its_shape_where_the_user_gives_none(said):
    model = {"model": {"width": 40, "heads": 5, "dropout": 0.4, "tied_embeddings": False}}
    model["tokenizer"] = "subwords"
    settings = Settings.of("dual_gcn:small", DATA | {"model.heads": 2})
    config = settings.starting_from(model).config().model
    assert (config.width, config.heads, config.tied_embeddings) == (40, 2, False)
    assert config.dropout == settings.config().model.dropout
    assert "model.width=40" in said[0]


def test_whoever_tunes_the_self_critical_stage_gets_it():
    def epochs(given, header=None):
        settings = Settings.of("dual_gcn:small", DATA | given)
        return settings.fitting(6000, False, header).config().self_critical.epochs

    tuned = {"self_critical.temperature": 0.7}
    assert (epochs({}), epochs(tuned), epochs(tuned | {"self_critical.epochs": 0})) == (0, 8, 0)
    begun = {"preset": {"name": "dual_gcn:small", "fitted": {"self_critical.epochs": 0}}}
    assert epochs(tuned, begun) == 0


def test_a_small_collection_gets_a_short_run_but_for_what_the_user_sets():
    def fitted(photos, header=None, sentences=False, preset="dual_gcn:small", **given):
        fields = {name.replace("__", "."): value for name, value in given.items()}
        return Settings.of(preset, DATA | fields).fitting(photos, sentences, header).config()

    usual, few = fitted(6000), fitted(5)
    assert usual == Settings.of("dual_gcn:small", DATA).config()
    assert (few.model.neighbours, few.curriculum.folds, few.self_critical.epochs) == (4, 2, 0)
    assert few.train.epochs == few.train.decay_epochs < usual.train.epochs
    assert fitted(5, self_critical__learning_rate=1e-3).self_critical.epochs > 0
    assert fitted(100, sentences=True).train.learning_rate < usual.train.learning_rate / 10

    begun = {"preset": {"name": "dual_gcn:small", "fitted": {"train.epochs": 3}}}
    assert fitted(5, begun).train.epochs == 3
    assert fitted(5, begun).self_critical == usual.self_critical
    assert fitted(5, begun).model == usual.model

    def stage(photos, **given):
        return fitted(photos, preset="context_attention:small", **given).self_critical.epochs

    assert stage(5) == 0 < stage(6000) == stage(5, self_critical__learning_rate=1e-3)
