from collections.abc import Callable
from typing import Any

from torch import Tensor

from ._containers import Form, Opener
from ._watch import Root, Training

class Attempt:
    def learn(
        self,
        arguments: object,
        roots: list[Root],
        open: Opener,
        named: dict[int, object],
        result: object,
        form: Form,
        training: Training,
        /,
    ) -> None: ...

class Function:
    def __init__(self, mode: int, fullgraph: bool, open: Opener, /) -> None: ...
    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        attempt: Attempt | None,
        /,
    ) -> Any: ...
    def attempt(
        self, arguments: object, roots: list[Root], open: Opener, /
    ) -> tuple[Form, list[Tensor]] | Attempt | None:
        """Give the results of a replay, an attempt to observe, or None if the call should just run."""

    def forget_replays(self) -> None: ...
    def is_running(self) -> bool: ...
    def stats(self) -> dict[str, Any]: ...
    def explain(self) -> str: ...
