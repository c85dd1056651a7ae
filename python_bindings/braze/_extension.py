"""Loads the extension, unless it was built for another torch: that could crash the process."""

import torch

from ._build import TORCH_VERSION


def _release(version: str) -> str:
    """Drop the local part: the CPU and CUDA builds of one release have the same ABI."""
    return version.partition("+")[0]


if _release(str(torch.__version__)) != _release(TORCH_VERSION):
    raise ImportError(
        f"Braze was built for torch {_release(TORCH_VERSION)}, but torch {torch.__version__} is installed. "
        f"Install torch=={_release(TORCH_VERSION)}, or build Braze again for your torch: "
        "pip install --no-build-isolation --force-reinstall --no-deps <Braze's source>"
    )

try:
    from ._C import (
        Attempt,
        Function,
        Guards,
        LoadedLibrary,
        Numbers,
        ProfileResult,
        attributes_of,
        before_stream_work,
        compare_subject,
        export_subject,
        is_in_compiled_call,
        note_collection,
        profile_subject,
        roots_of,
        trace,
        with_own_address,
    )
except ImportError as error:
    raise ImportError(
        f"Braze's extension does not load with torch {torch.__version__}: {error}. "
        "Build Braze again for this torch: pip install --no-build-isolation <Braze's source>"
    ) from error

__all__ = [
    "Attempt",
    "Function",
    "Guards",
    "LoadedLibrary",
    "Numbers",
    "ProfileResult",
    "attributes_of",
    "before_stream_work",
    "compare_subject",
    "export_subject",
    "is_in_compiled_call",
    "note_collection",
    "profile_subject",
    "roots_of",
    "trace",
    "with_own_address",
]
