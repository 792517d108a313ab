"""Turns off what our dependencies would tell their makers."""

import os
import sys

OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime's device id, event store and uploads.
    "HF_HUB_DISABLE_TELEMETRY": "1",  # The hub's user agent, and Xet's reports of transfers.
    "GCSFS_NO_TELEMETRY": "1",  # Its probe of the machine, and its tags on requests.
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",  # The TPU runtime's, which JAX would turn on.
}


def disable_telemetry() -> None:
    """For the whole process. Most libraries read their setting once, as they are imported."""
    os.environ.update(OPT_OUTS)
    if hub := sys.modules.get("huggingface_hub.constants"):
        vars(hub)["HF_HUB_DISABLE_TELEMETRY"] = True
