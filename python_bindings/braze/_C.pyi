from collections.abc import Callable
from types import CodeType
from typing import Any

from torch import Tensor, dtype

from ._containers import Form, Opener, Result
from ._nodes import Node
from ._subject import Subject
from ._trace import Fact, Place
from ._variant import Variant
from ._watch import Watch

class Numbers:
    def __init__(self, use_by: Callable[[Any], tuple[int, int]], /) -> None: ...
    def input(self, number: float, name: str, /) -> float:
        """Give a copy of it, which is followed."""

    def pin(self, value: object, /) -> None: ...
    def conclude(self) -> str | None:
        """Note what the call has left of its inputs. Name one that a replay could not leave alike."""

class Guards:
    def __init__(self, nodes: list[Node], addresses: list[int], /) -> None: ...
    def check(self, function: Function, body: object, arguments: object, /) -> dict[int, int] | None:
        """If they hold, give the address of each tensor that they lead to, by its number."""

    def follow(
        self, function: Function, body: object, arguments: object, numbers: Numbers, names: list[str], /
    ) -> bool:
        """If they hold, make inputs of the numbers that they allow to change."""

    def changed_numbers(
        self, function: Function, body: object, arguments: object, /
    ) -> list[tuple[int, int]]:
        """The nodes and positions that hold other numbers, unless anything else has changed too."""

    def alike_addresses(self) -> dict[int, int]: ...
    def failure(self) -> tuple[int, int]: ...

class Attempt:
    def is_observed(self) -> bool: ...
    def checks_for_drift(self) -> bool: ...
    def learn(
        self,
        function: Function,
        guards: Guards,
        body: object,
        arguments: object,
        result: object,
        like: Result,
        numbers: Numbers,
        obstacle: str,
        /,
    ) -> None: ...

class Function:
    def __init__(self, mode: int, fullgraph: bool, dynamic: bool | None, open: Opener, /) -> None: ...
    def call(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        attempt: Attempt | None,
        /,
    ) -> Any: ...
    def attempt(
        self, watch: Watch, body: object, arguments: object, /
    ) -> tuple[Form, list[object]] | tuple[None, tuple[Variant, Attempt] | None] | None:
        """Give the results of a replay, or what `Watch.run` takes, or None if the call should just run."""

    def add_note(self, note: str, /) -> None: ...
    def note_refusal(self, why: str, /) -> None: ...
    def has_plans(self) -> bool: ...
    def is_running(self) -> bool: ...
    def wait(self) -> None: ...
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

def attributes_of(value: object, /) -> dict[str, Any] | None: ...
def with_own_address(value: Any, /) -> Any:
    """A copy of a plain number, or any other value as it is."""

def is_in_compiled_call() -> bool: ...
def roots_of(function: Function, body: object, arguments: object, /) -> list[object]: ...
def note_collection(phase: str, info: dict[str, int], /) -> None: ...
def trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    read_code: Callable[[CodeType], object],
    facts: dict[Fact, Place],
    held: dict[int, Any],
    numbers: Numbers | None,
    /,
) -> tuple[Any, int]:
    """Fill the two dicts. Give the result and the number of instructions, or zero if any were missed."""

def before_stream_work(follows_ops: bool, /) -> None: ...
def export_subject(
    subject: Subject, path: bytes, mode: int, target: str, name: str, threads: int, /
) -> None: ...
def compare_subject(subject: Subject, modes: list[int], rounds: int, /) -> tuple[str, str]:
    """Give the JSON and the table."""

def profile_subject(subject: Subject, mode: int, calls: int, /) -> ProfileResult: ...
