import pytest

from data_prep.download import download
from dgcn_jax.errors import DgcnError

BODY = bytes(range(256)) * 2**13


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_is_continued(server, tmp_path, resumes):
    server.files["a.zip"], server.resumes, server.hang_up_after = BODY, resumes, 2**20 + 9
    target = tmp_path / "raw" / "a.zip"
    with pytest.raises(DgcnError, match="Connection broken.* Run the command again"):
        download(f"{server.url}/a.zip", target)
    assert not target.exists()
    server.hang_up_after = None
    download(f"{server.url}/a.zip", target)
    assert server.requests[-1] == ("/a.zip", f"bytes={2**20}-")
    assert [path.read_bytes() for path in target.parent.iterdir()] == [BODY]


def test_a_partial_file_that_is_too_long_starts_over_and_a_browsers_stays(server, tmp_path):
    server.files["a.zip"] = BODY
    (tmp_path / "a.zip.dgcn-part").write_bytes(BODY * 2)
    (tmp_path / "a.zip.part").write_bytes(b"theirs")
    download(f"{server.url}/a.zip", tmp_path / "a.zip")
    assert [path.read_bytes() for path in sorted(tmp_path.iterdir())] == [BODY, b"theirs"]


@pytest.mark.parametrize("status", [400, 403, 404, 409, 410, 429, 503])
def test_a_gone_file_is_told_from_a_busy_server(server, tmp_path, status):
    server.refusal = status
    with pytest.raises(DgcnError, match=f"{status}.*save it as .*a.zip") as refusal:
        download(f"{server.url}/a.zip", tmp_path / "a.zip")
    assert ("Run the command again" in str(refusal.value)) == (status in (429, 503))
    assert not list(tmp_path.iterdir())
