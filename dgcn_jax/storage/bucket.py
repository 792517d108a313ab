"""One folder of a Cloud Storage bucket, through gcsfs."""

import base64
import contextlib
import logging
import os
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tqdm import tqdm

from dgcn_jax.errors import DgcnError
from dgcn_jax.storage.digests import digest
from dgcn_jax.storage.files import replacing

Listing = dict[str, dict[str, Any]]
"""Each object's description, by its name below the folder."""


class Unreachable(DgcnError):
    """The network or the service has failed, and a later try may succeed."""


class BucketFolder:
    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        if not url.removeprefix("gs://").partition("/")[0]:
            raise DgcnError(f"{url} names no bucket. Write it as gs://BUCKET/FOLDER.")
        # gcsfs would log each error with a traceback.
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
        from gcsfs.core import GCSFileSystem  # The default class also opens gRPC channels.

        token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None
        with self._explained():
            self._fs = GCSFileSystem(
                token=token, use_listings_cache=False, skip_instance_cache=True
            )

    def listing(self) -> Listing:
        """Leaves out folder placeholders, and names that would lead out of a local copy."""
        prefix = self.url.removeprefix("gs://") + "/"
        with self._explained(f"The bucket of {self.url} does not exist. Check its name."):
            found = self._fs.find(self.url, detail=True, update_cache=False)
        below = {n.removeprefix(prefix): info for n, info in found.items() if n.startswith(prefix)}
        return {n: info for n, info in below.items() if not {"", ".", ".."} & set(n.split("/"))}

    def read(self, name: str) -> bytes | None:
        with self._explained(), contextlib.suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(f"{self.url}/{name}"))
        return None

    def write(self, name: str, content: bytes = b"") -> None:
        with self._explained():
            self._fs.pipe_file(f"{self.url}/{name}", content)

    def upload(self, folder: Path, names: Collection[str]) -> None:
        def send(name: str) -> None:
            self._fs.put_file(str(folder / name), f"{self.url}/{name}", chunksize=8 * 2**20)

        self._each(send, names, "Uploading")

    def download(self, folder: Path, objects: Listing) -> None:
        """Fetches what differs. A whole file gets its object's time, and is not read again."""

        def fetch(name: str) -> None:
            path, info = folder / name, objects[name]
            modified = round(info["mtime"].timestamp() * 1e6) * 1000
            if path.exists() and path.stat().st_mtime_ns == modified:
                return
            md5 = base64.b64decode(info.get("md5Hash", "")).hex()
            if not path.exists() or digest(path, algorithm="md5") != md5:
                with replacing(path) as scratch:
                    self._fs.get_file(f"{self.url}/{name}", str(scratch), concurrency=1)
            os.utime(path, ns=(modified, modified))

        self._each(fetch, objects, "Copying")

    def delete(self, names: Collection[str]) -> None:
        def remove(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(f"{self.url}/{name}")

        self._each(remove, names, "Tidying")

    def _each(self, action: Callable[[str], None], names: Collection[str], verb: str) -> None:
        with self._explained(), ThreadPoolExecutor(32) as pool:
            done, title = pool.map(action, names), f"{verb} {self.url}"
            list(tqdm(done, title, len(names), unit="file", delay=10, mininterval=2))

    @contextlib.contextmanager
    def _explained(self, missing: str = "") -> Iterator[None]:
        from gcsfs.retry import is_retriable
        from google.auth.exceptions import TransportError

        try:
            yield
        except FileNotFoundError:
            raise DgcnError(missing or f"{self.url} changed during the copy. Try again.") from None
        except Exception as error:  # gcsfs, aiohttp and google-auth share no narrower class.
            if str(error).startswith("Forbidden") or getattr(error, "code", None) == 401:
                raise DgcnError(
                    f"Access to {self.url} is denied. Run `gcloud auth application-default login`, "
                    "or give this machine's service account roles/storage.objectUser on the bucket."
                ) from None
            is_cut_off = isinstance(error, ConnectionError | TimeoutError | TransportError)
            kind = Unreachable if is_cut_off or is_retriable(error) else DgcnError
            cause = " ".join(str(error).split()) or type(error).__name__
            raise kind(f"Cannot copy files to or from {self.url}: {cause}.") from None
