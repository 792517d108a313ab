"""A run goes on with the preset that it began with, whatever has become of that preset."""

import dataclasses

import pytest

from dgcn_jax.config.files import SHIPPED
from dgcn_jax.config.fitting import DataSummary
from dgcn_jax.config.schema import Config, flat
from dgcn_jax.config.settings import Settings
from dgcn_jax.errors import DgcnError

DATA = {"data.dir": "data"}


@pytest.fixture
def said(messages_of):
    return messages_of("dgcn_jax.config.settings")


def header_of(settings, version=4, **preset):
    return {
        "format_version": version,
        "config": dataclasses.asdict(settings.config()),
        "preset": settings.recorded() | preset,
        "data_fingerprint": "same",
    }


@pytest.fixture
def header():
    """Of a run from a time when `small` had 3 epochs and beam 7, and no `model.graph_form`."""
    then = {"train.epochs": 3, "decode.beam": 7}
    settings = Settings.of("dual_gcn:small", DATA | then)
    header = header_of(settings, 2, values=settings.preset | then)
    del header["config"]["model"]["graph_form"]
    return header


def test_the_old_values_stay_and_are_named_once(header, said):
    settings = Settings.of("dual_gcn:small", DATA).continuing(header, "same")
    config = settings.config()
    assert (config.train.epochs, config.decode.beam, config.model.graph_form) == (3, 7, "dense")
    assert settings.recorded()["values"]["decode.beam"] == 7
    (message,) = said
    assert "train.epochs=3" in message


def test_a_flag_wins_even_with_todays_value(header):
    today = Settings.of("dual_gcn:small", DATA).config().decode.beam
    config = (
        Settings.of("dual_gcn:small", DATA | {"decode.beam": today})
        .continuing(header, "same")
        .config()
    )
    assert (config.train.epochs, config.decode.beam) == (3, today)


def test_a_users_file_keeps_what_it_takes_from_ours_and_its_own_edits_count(header, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from dgcn_jax.configs import dual_gcn\n"
        "def get_config():\n"
        "    config = dual_gcn.get_config('small')\n"
        "    config.train.epochs += 1\n"
        "    return config\n"
    )
    config = Settings.of(str(tmp_path / "mine.py"), DATA).continuing(header, "same").config()
    today = Settings.of("dual_gcn:small", DATA).config().train.epochs
    assert (config.train.epochs, config.decode.beam) == (today + 1, 7)


@pytest.mark.parametrize("nearest", ["small", "paper"])
def test_a_file_that_names_no_preset_goes_on_with_its_run_of_format_3(tmp_path, nearest):
    """A copy of that release's file, or one that starts from the defaults."""
    lines = (SHIPPED / "dual_gcn.py").read_text().replace('"preset": "dual_gcn:small",', "")
    if nearest == "paper":
        lines = (
            "from dgcn_jax.config import default_config\nget_config = lambda _: default_config()"
        )
    (tmp_path / "mine.py").write_text(lines)
    defaults = flat(Config())
    own = "train.side_by_side", "model.label_weights", "curriculum.schedule"
    edits = {field: defaults[field] for field in own} if nearest == "paper" else {}
    then = Settings.of(f"dual_gcn:{nearest}", DATA | edits).fitted_to(DataSummary(50))
    mine, header = Settings.of(f"{tmp_path}/mine.py:small", DATA), header_of(then, 3)
    for _ in range(2):
        now = mine.continuing(header, "same").fitted_to(DataSummary(50))
        assert flat(now.config()) == flat(then.config())
        header = header_of(now)
    assert mine.continuing(header_of(then), "same") == mine


def test_a_stored_preset_imports_nothing_and_its_removed_fields_are_left_out():
    small = Settings.of("dual_gcn:small", DATA)
    values = small.preset | {"model.encoder": "os:system", "data.repair": False}
    assert small.continuing(header_of(small, 3, values=values), "same").config() == small.config()


def test_the_decoders_old_name_is_the_same_config(said):
    today = Settings.of("dual_gcn:pretrained", DATA)
    old = {"model.decoder": "smolvlm"}
    assert today.overriding(old).config() == today.config()
    assert today.continuing(header_of(today, 3, values=today.preset | old), "same") == today
    assert not said


def test_a_file_that_names_an_unknown_preset_is_refused(tmp_path):
    text = (SHIPPED / "dual_gcn.py").read_text().replace('"dual_gcn:small"', '"mine:small"')
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(DgcnError, match="config.preset is 'mine:small'"):
        Settings.of(f"{tmp_path}/mine.py:small", DATA)


def test_another_preset_takes_nothing_and_an_unchanged_one_says_nothing(header, said):
    paper = Settings.of("dual_gcn:paper", DATA)
    assert paper.continuing(header, "same").config() == paper.config()
    small = Settings.of("dual_gcn:small", DATA)
    assert small.continuing(header_of(small), "same").config() == small.config()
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
    then = settings.overriding({"train.decay_epochs": 12.0, "model.word_neighbours": 16})
    header = header_of(then, 2, values=settings.preset | {"model.word_neighbours": 16})
    config = settings.continuing(header, "same").config()
    assert (config.train.decay_epochs, config.model.word_neighbours) == (12, 0)


def test_a_starting_model_gives_its_shape_where_the_user_gives_none(said):
    model = {"model": {"width": 40, "heads": 5, "dropout": 0.4, "tied_embeddings": False}}
    model["tokenizer"] = "subwords"
    settings = Settings.of("dual_gcn:small", DATA | {"model.heads": 2})
    config = settings.starting_from(model).config().model
    assert (config.width, config.heads, config.tied_embeddings) == (40, 2, False)
    assert config.dropout == settings.config().model.dropout
    assert "model.width=40" in said[0]


def test_a_starting_model_from_before_a_field_has_its_default():
    settings = Settings.of("dual_gcn:small", DATA | {"init_from": "old"})
    assert settings.config().model.residual_graphs
    old = {"model": {"width": 64}, "tokenizer": "words"}
    assert not settings.starting_from(old).config().model.residual_graphs


def test_whoever_tunes_the_self_critical_stage_gets_it():
    def epochs(given, header=None):
        settings = Settings.of("dual_gcn:small", DATA | given)
        return (
            settings.continuing(header, "same")
            .fitted_to(DataSummary(6000))
            .config()
            .self_critical.epochs
        )

    tuned = {"self_critical.temperature": 0.7}
    assert (epochs({}), epochs(tuned), epochs(tuned | {"self_critical.epochs": 0})) == (0, 8, 0)
    begun = header_of(Settings.of("dual_gcn:small", DATA), fitted={"self_critical.epochs": 0})
    assert epochs(tuned, begun) == 0


def test_a_small_collection_gets_a_short_run_but_for_what_the_user_sets():
    def fitted(photos, header=None, sentences=False, preset="dual_gcn:small", **given):
        fields = {name.replace("__", "."): value for name, value in given.items()}
        settings = Settings.of(preset, DATA | fields).continuing(header, "same")
        return settings.fitted_to(DataSummary(photos, sentences)).config()

    usual, few = fitted(6000), fitted(5)
    assert usual == Settings.of("dual_gcn:small", DATA).config()
    assert (few.model.neighbours, few.curriculum.folds, few.self_critical.epochs) == (4, 2, 0)
    assert few.train.epochs == few.train.decay_epochs < usual.train.epochs
    assert fitted(5, self_critical__learning_rate=1e-3).self_critical.epochs > 0
    assert fitted(100, sentences=True).train.learning_rate < usual.train.learning_rate / 10

    begun = header_of(Settings.of("dual_gcn:small", DATA), fitted={"train.epochs": 3})
    assert fitted(5, begun).train.epochs == 3
    assert fitted(5, begun).self_critical == usual.self_critical
    assert fitted(5, begun).model == usual.model
    assert fitted(5, begun | {"data_fingerprint": "other"}) == few

    def stage(photos, **given):
        return fitted(photos, preset="context_attention:small", **given).self_critical.epochs

    assert stage(5) == 0 < stage(6000) == stage(5, self_critical__learning_rate=1e-3)
