"""Timing a module or a function. Both calls leave it and its optimizer as they were."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from ._extension import ProfileResult, compare_subject, profile_subject
from ._runner import MODES, Mode, mode_number
from ._subject import Examples, Subject


class Report(dict[str, Any]):
    """The figures that the command's --json gives. It prints as a table."""

    def __init__(self, figures: str, text: str) -> None:
        super().__init__(json.loads(figures))
        self._text = text.rstrip()

    def __repr__(self) -> str:
        return self._text


class Profile(Report):
    def __init__(self, result: ProfileResult) -> None:
        super().__init__(result.json(), result.text())
        self._result = result

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write each kernel of each call in Chrome's format."""
        self._result.save_trace(os.fsencode(path))


def compare(
    model: Callable[..., Any],
    args: Examples = (),
    *,
    kwargs: dict[str, Any] | None = None,
    modes: Mode | Sequence[Mode] = MODES,
    rounds: int = 9,
) -> Report:
    """Time eager against each mode, in turns, and compare their results."""
    numbers = [mode_number(mode) for mode in dict.fromkeys([modes] if isinstance(modes, str) else modes)]
    return Report(*compare_subject(Subject(model, args, kwargs, is_strict=False), numbers, rounds))


def profile(
    model: Callable[..., Any],
    args: Examples = (),
    *,
    kwargs: dict[str, Any] | None = None,
    mode: Mode = "default",
    calls: int = 20,
) -> Profile:
    """Compile a module or a function, and time each of its kernels."""
    return Profile(profile_subject(Subject(model, args, kwargs, is_strict=False), mode_number(mode), calls))
