from collections.abc import Callable
from typing import Any

from torch import Tensor, dtype

from ._containers import Form, Opener
from ._subject import Subject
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

class LoadedLibrary:
    def __init__(self, path: bytes, threads: int, /) -> None: ...
    def inputs(self) -> list[tuple[str, dtype, list[int]]]: ...
    def outputs(self) -> list[tuple[str, dtype, list[int]]]: ...
    def run(self, inputs: list[Tensor], /) -> list[Tensor]: ...
    def state(self) -> dict[str, Tensor]: ...
    def set_state(self, state: dict[str, Tensor], /) -> None: ...

class ProfileResult:
    def text(self) -> str: ...
    def json(self) -> str: ...
    def save_trace(self, path: bytes, /) -> None: ...

def export_subject(
    subject: Subject, path: bytes, mode: int, target: str, name: str, threads: int, /
) -> None: ...
def compare_subject(subject: Subject, modes: list[int], rounds: int, /) -> tuple[str, str]:
    """Give the JSON and the table."""

def profile_subject(subject: Subject, mode: int, calls: int, /) -> ProfileResult: ...
