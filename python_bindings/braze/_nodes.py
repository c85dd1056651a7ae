"""Guards as data: each node lists what one object holds, and what is expected there."""

import enum
import re
import types
from collections.abc import Collection
from typing import Any, NamedTuple

from ._frames import printable
from ._natives import are_numbers
from ._trace import Fact, Kind, Place, at


class Source(enum.IntEnum):
    """What a node lists of its holder."""

    ROOTS = 0
    """The function, and the tensors and other objects among its arguments."""
    ATTRIBUTES = 1
    """Those of its own dict that the entries name."""
    KEYS = 2
    CLASS = 3
    """The detail is the class's order of bases and the size of its dict."""
    ITEMS = 4
    """Each key and value of a dict."""
    REFERENTS = 5
    """As gc.get_referents."""
    FUNCTION = 6
    """Its code, globals, defaults, keyword defaults and cells."""
    TENSOR = 7
    """Its two tables of hooks, then the name and value of each attribute in the detail, or of all."""
    CALL = 8
    """What the detail, which is native, returns for it."""
    SCRIPT = 9
    """Nothing, but a TorchScript module's state joins the call's key and tensors."""
    OWNER = 10
    """Nothing, but the holder must have no second reference."""


class Expect(enum.IntEnum):
    ABSENT = 0
    VALUE = 1
    OBJECT = 2
    """That of the number."""
    TENSOR = 3
    """Any tensor, which gets the number."""
    ALIKE = 4
    """Any object that no other number has, which gets this one and must then pass its nodes."""
    OWNED = 5
    """The same for one that nothing else holds, so that a call may replace it without an effect."""
    NUMBERS = 6
    """Any number like the value, or a tuple or list of such. They are inputs of the call's tape."""


class Entry(NamedTuple):
    expect: Expect
    number: int
    key: str | None
    value: object
    """For an object, a copy if it is a list of numbers."""


class Node(NamedTuple):
    source: Source
    holder: int
    holder_type: type | None
    detail: Any
    entries: list[Entry]


Site = tuple[Source, int, str | int | None]
"""Names an entry across derivations, by the address of its holder and its key."""

Origin = tuple[Node, int] | str
"""The entry that first led to an object, or the name of one that needs none."""

_FIRST_CELL = 4
_MODULE_TABLE = re.compile(r"(?:\.__dict__\['|\.)_(?:modules|parameters|buffers)(?:'\])?\['(\w+)'\]")
_OWN_DICT = re.compile(r"\.__dict__\['(\w+)'\]")


class Nodes(NamedTuple):
    """An object comes after the entry that leads to it."""

    nodes: list[Node]
    addresses: list[int]
    origins: list[Origin]
    facts: dict[Fact, Place]

    def site_of(self, node: Node, position: int) -> Site | None:
        """None unless the entry holds numbers, in a place where a replay could put others."""
        if position < 0 or not are_numbers((entry := node.entries[position]).value):
            return None
        if node.source is Source.ROOTS:
            return node.source, 0, position
        is_item = node.source is Source.ITEMS and position % 2 == 1
        if (
            node.source in (Source.ATTRIBUTES, Source.KEYS)
            or (is_item and node.entries[position - 1].expect is Expect.VALUE and node.holder_type is dict)
            or (node.source is Source.REFERENTS and node.holder_type in (list, types.CellType))
        ):
            return node.source, self.addresses[node.holder], entry.key
        return None

    def loosened(self, sites: Collection[Site]) -> "Nodes":
        """With any numbers allowed at those sites."""
        nodes, lists = [], set()
        for node in self.nodes:
            entries = list(node.entries)
            for position, entry in enumerate(entries):
                if entry.value is not None and self.site_of(node, position) in sites:
                    lists |= {entry.number} if entry.expect is Expect.OBJECT else set()
                    entries[position] = entry._replace(expect=Expect.NUMBERS)
            nodes.append(node._replace(entries=entries))
        if any(e.expect is Expect.OBJECT and e.number in lists for node in nodes for e in node.entries):
            return self
        return self._replace(
            nodes=[node for node in nodes if node.source is Source.ROOTS or node.holder not in lists],
            addresses=[0 if number in lists else address for number, address in enumerate(self.addresses)],
        )

    def names_of_numbers(self) -> list[str]:
        return [
            printable("the argument " * (node.source is Source.ROOTS) + self.describe_entry(node, position))
            for node in self.nodes
            for position, entry in enumerate(node.entries)
            if entry.expect is Expect.NUMBERS
        ]

    def describe_entry(self, node: Node, position: int) -> str:
        """Return "`variable` (file:line)". A negative position stands for the holder."""
        path = _OWN_DICT.sub(r".\1", _MODULE_TABLE.sub(r".\1", self._path(node, position)))
        return f"`{path.lstrip('.')}`{at(self._place(node, position))}"

    def describe_object(self, number: int) -> str:
        return self.describe_entry(Node(Source.ATTRIBUTES, number, None, None, []), -1)

    def _path(self, node: Node, position: int) -> str:
        entry = node.entries[position] if position >= 0 else None
        if node.source is Source.ROOTS:
            return str(entry.key) if entry else "the arguments"
        if entry and node.source is Source.FUNCTION and position >= _FIRST_CELL:
            return str(entry.key)
        origin = self.origins[node.holder]
        holder = origin if isinstance(origin, str) else self._path(*origin)
        if entry is None or entry.key is None:
            return holder
        if node.source is Source.KEYS and not isinstance(origin, str):
            return f"{holder}[{entry.key!r}]"
        return (
            holder + entry.key if node.source in (Source.ITEMS, Source.REFERENTS) else f"{holder}.{entry.key}"
        )

    def _place(self, node: Node, position: int) -> Place | None:
        if node.source is Source.ROOTS:
            return None
        address = self.addresses[node.holder]
        name = node.entries[position].key if position >= 0 else None
        facts = [
            (kind, address, name) for kind in (Kind.ATTRIBUTE, Kind.KEY, Kind.CLASS, Kind.INSTANCE) if name
        ]
        for fact in (*facts, (Kind.CELL, address, None), (Kind.EXPOSED, address, None)):
            if fact in self.facts:
                return self.facts[fact]
        origin = self.origins[node.holder]
        return None if isinstance(origin, str) else self._place(*origin)
