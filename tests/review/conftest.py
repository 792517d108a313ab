import pytest

from tests.review.reviewing import chromium


@pytest.fixture(autouse=True)
def folder(tmp_path, tmp_path_factory, monkeypatch):
    """An empty working folder, for a user with no history."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    return tmp_path


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
