"""Has the wheel require the release of torch that it is built against."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, list[str]]:
    try:
        version = metadata.version("torch")
    except metadata.PackageNotFoundError:
        raise RuntimeError(
            "Braze is built against torch. Install it first, or drop --no-build-isolation."
        ) from None
    return {"dependencies": [f"torch=={version.partition('+')[0]}", "numpy"]}
