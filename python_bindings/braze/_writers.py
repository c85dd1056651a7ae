"""Knows the calls that change an object among their arguments, as one that fills a cache does.

They cannot be replayed. Comparing the arguments around a call shows that in a fraction of a trace's time.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from ._arguments import Arguments
from ._containers import is_plain_object, named_parts
from ._extension import attributes_of

_MAX_DEPTH = 6
_MAX_PARTS = 4096
_MAX_FORMS = 16


class Contents:
    """What the objects among a call's arguments hold, at one moment."""

    def __init__(self, call: Arguments) -> None:
        objects = (item for item in call.parts() if item[0] != "self" and is_plain_object(item[1]))
        parts = itertools.chain.from_iterable(_parts(path, value, 0) for path, value in objects)
        self._parts = dict(itertools.islice(parts, _MAX_PARTS))

    def form(self) -> int:
        """The same for calls that differ only in tensors and numbers."""
        return hash(tuple((path, v if type(v) is bool else id(type(v))) for path, v in self._parts.items()))

    def first_change(self, later: "Contents") -> str | None:
        changed = (p for p, v in later._parts.items() if p not in self._parts or _differ(self._parts[p], v))
        return next(changed, None)


class Writers:
    def __init__(self, refuse: Callable[[str], None]) -> None:
        self._refuse = refuse
        self._forms: set[int] = set()

    def knows(self, contents: Contents) -> bool:
        return contents.form() in self._forms

    def note(self, before: Contents, call: Arguments) -> None:
        """The call has just run. The next of its form is expected to do alike."""
        path = before.first_change(Contents(call))
        if path is None:
            self._forms.discard(before.form())
        elif self.knows(before):
            self._refuse(
                f"it changes `{path}`. Do that outside the compiled function, or keep it in a tensor and "
                "change that in place"
            )
        elif len(self._forms) < _MAX_FORMS:
            self._forms.add(before.form())


def _differ(a: Any, b: Any) -> bool:
    """False if in doubt: guards have the last word."""
    if type(a) is not type(b):
        return True
    return a != b if type(a) is bool else issubclass(type(a), Tensor) and a is not b


def _parts(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    yield path, value
    if depth == _MAX_DEPTH:
        return
    if is_plain_object(value):
        inner = [(f".{name}", part) for name, part in (attributes_of(value) or {}).items()]
    else:
        inner = named_parts(value) if type(value) in (list, tuple, dict) and len(value) < _MAX_PARTS else []
    for step, part in inner:
        yield from _parts(path + step, part, depth + 1)
