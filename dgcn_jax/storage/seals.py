"""The earlier names of `checksums`, until their callers have moved."""

from dgcn_jax.storage.checksums import CHECKSUM as SEAL
from dgcn_jax.storage.checksums import checksum_holds as seal_holds
from dgcn_jax.storage.checksums import json_digest
from dgcn_jax.storage.checksums import with_checksum as sealed

__all__ = ["SEAL", "json_digest", "seal_holds", "sealed"]
