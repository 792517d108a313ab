"""A download that continues where an earlier one stopped."""

from pathlib import Path

import requests
from tqdm import tqdm

from dgcn_jax.errors import DgcnError

_GONE = set(range(400, 500)) - {408, 425, 429}
"""A closed bucket answers 400, 403 or 409. The three left out ask for a later try."""


def download(url: str, target: Path) -> None:
    """`target` appears only once it is whole."""
    partial = target.with_name(f"{target.name}.dgcn-part")  # A browser's own ends in `.part`.
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with requests.get(url, headers=headers, stream=True, timeout=60) as response:
            if have and response.status_code == requests.codes.range_not_satisfiable:
                partial.unlink()
                download(url, target)
                return
            response.raise_for_status()
            size = int(response.headers.get("Content-Length", 0)) or None
            mode = "ab" if response.status_code == requests.codes.partial_content else "wb"
            with (
                partial.open(mode) as file,
                tqdm.wrapattr(file, "write", size, desc=target.name) as counted,
            ):
                for chunk in response.iter_content(2**20):
                    counted.write(chunk)
    except requests.RequestException as error:
        is_gone = error.response is not None and error.response.status_code in _GONE
        advice = "Trying again will not help:" if is_gone else "Run the command again, or"
        raise DgcnError(
            f"Downloading {url} failed: {error}. {advice} get the file another way and save it "
            f"as {target}."
        ) from None
    partial.replace(target)
