"""Derives guards from a trace: walks from a call's roots along all that its code has looked at.

An object that the walk does not reach can only have been made by the call itself.
"""

import collections
import contextvars
import gc
import operator
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from . import _natives as natives
from ._containers import is_plain_object
from ._extension import attributes_of
from ._natives import is_native, name_of, namespace, order
from ._nodes import Entry, Expect, Node, Nodes, Origin, Source
from ._trace import Kind, Obstacle, Trace, at

_ABSENT: Any = object()
_FREE_ENTRIES = 20_000
"""A call may have so many entries, and one for each of its instructions: checking is then the cheaper."""
_MAX_ARRAY_BYTES = 1 << 14
_CALL = operator.methodcaller("__call__")
_LAYOUT = operator.attrgetter("shape", "strides", "dtype.str")
_FIELD_IN_TEMPLATE = re.compile(r"\{[^{}:!]*\.")
_CALLING_BACK = ("torch.", "numpy.", "importlib.")
"""Packages whose native code calls functions of their own by name."""
_MOVE_OUT = "Move that out of the compiled function, and pass in what it gives"

Listing = Iterable[tuple[str | None, object]]
"""What a holder has, each with a key or a label."""


def _is_value(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return all(map(_is_value, value))
    return (
        kind in natives.VALUES or kind is torch.Size or (issubclass(kind, float) and natives.is_number(value))
    )


def _lookup(cls: type, name: str) -> Any:
    return natives.lookup(cls, name, _ABSENT)


def _result(probe: Callable[[Any], object], holder: object) -> object:
    try:
        return probe(holder)
    except Exception:
        return _ABSENT


class Derivation:
    def __init__(self, trace: Trace, roots: Listing) -> None:
        """Raises an Obstacle if no guards would do."""
        trace.require_whole()
        self.nodes = Nodes([], [], [], trace.facts)
        self.kept: dict[int, object] = {}
        """By address, what the guards need not find alive, nor check the type of if that cannot change."""
        self.objects: list[Any] = []
        self.owned: set[int] = set()
        """The addresses of those that any like object may replace unseen."""
        self._trace = trace
        self._numbers: dict[int, int] = {}
        self._exposed: set[int] = set()
        self._alike: dict[int, tuple[Node, int]] = {}
        """The arguments' objects that others like them may replace, each with its entry."""
        self._empty: dict[int, tuple[Node, int]] = {}
        """The same for tables that a call may fill and then replace, as GradScaler's."""
        self._owners: set[int] = set()
        self._guarded_classes: set[int] = set()
        self._guarded_code: set[int] = set()
        self._entries_left = _FREE_ENTRIES + trace.instructions
        self._work: collections.deque[tuple[Callable[[int], None], int]] = collections.deque()
        self._index_facts()

        self._add(Source.ROOTS, 0, roots, exposes=True)
        self._finish_work()
        for kind, address, _ in trace.facts:
            if kind in (Kind.CLASS, Kind.INSTANCE):
                self._guard_class(trace.held[address])
            elif kind == Kind.KEY and type(scope := trace.held.get(address)) is dict:
                self._root(scope, "")
            elif kind == Kind.ATTRIBUTE and issubclass(
                type(scope := trace.held.get(address)), types.ModuleType
            ):
                self._root(scope, vars(scope).get("__name__", ""))
            self._finish_work()
        self._add_callbacks()
        self._require_all_followed()
        self._pin_what_is_known_by_address()
        self._free_what_nobody_else_holds()

    def _pin_what_is_known_by_address(self) -> None:
        for number, (node, position) in self._alike.items():
            value = self.objects[number]
            if id(value) in self.kept or number in self._owners or self._has(Kind.IDENTIFIED, value, "id"):
                node.entries[position] = node.entries[position]._replace(expect=Expect.OBJECT)

    def _free_what_nobody_else_holds(self) -> None:
        if not self._empty:
            return
        entries = (entry for node in self.nodes.nodes for entry in node.entries)
        uses = collections.Counter(entry.number for entry in entries if entry.expect is Expect.OBJECT)
        for number, (node, position) in self._empty.items():
            # The list of objects and the argument have one reference each.
            is_alone = sys.getrefcount(self.objects[number]) == 3 and uses[number] == 1
            if is_alone and not self._has(Kind.IDENTIFIED, self.objects[number], "id"):
                node.entries[position] = node.entries[position]._replace(expect=Expect.OWNED)
                self._add(Source.OWNER, number, ())
                self.owned.add(id(self.objects[number]))

    def _index_facts(self) -> None:
        self._attributes: dict[int, list[str]] = collections.defaultdict(list)
        self._keys: dict[int, list[str]] = collections.defaultdict(list)
        self._class_names: dict[int, dict[str, None]] = collections.defaultdict(dict)
        tensor_names = set()
        for kind, address, name in self._trace.facts:
            if name is None:
                continue
            if kind in (Kind.ATTRIBUTE, Kind.KEY):
                (self._attributes if kind == Kind.ATTRIBUTE else self._keys)[address].append(name)
            elif kind in (Kind.CLASS, Kind.INSTANCE):
                cls = self._trace.held[address]
                for base in order(cls):
                    self._class_names[id(base)][name] = None
                if issubclass(cls, Tensor):
                    tensor_names.add(name)
        self._tensor_names = None if "__dict__" in tensor_names else frozenset(tensor_names)

    def _has(self, kind: Kind, subject: object, name: str | None = None) -> bool:
        return (kind, id(subject), name) in self._trace.facts

    def _finish_work(self) -> None:
        while self._work:
            task, number = self._work.popleft()
            task(number)

    def _number(self, value: object, origin: Origin) -> int:
        number = self._numbers.get(id(value))
        if number is None:
            number = self._numbers[id(value)] = len(self.objects)
            self.objects.append(value)
            self.nodes.addresses.append(id(value))
            self.nodes.origins.append(origin)
            self._work.append((self._open, number))
            if self._has(Kind.EXPOSED, value):
                self._expose(number)
        return number

    def _root(self, value: object, name: str) -> int:
        self.kept[id(value)] = value
        return self._number(value, name)

    def _expose(self, number: int) -> None:
        if number not in self._exposed:
            self._exposed.add(number)
            self._work.append((self._open_whole, number))

    def _add(
        self, source: Source, holder: int, listing: Listing, detail: Any = None, *, exposes: bool = False
    ) -> Node:
        holder_type = None if source is Source.ROOTS else type(self.objects[holder])
        node = Node(source, holder, holder_type, detail, [])
        self.nodes.nodes.append(node)
        for key, value in listing:
            node.entries.append(self._entry(key, value, (node, len(node.entries))))
            self._entries_left -= 1
            if self._entries_left < 0:
                what = self.nodes.describe_object(holder)
                raise Obstacle(
                    f"{what} holds too much to compare on each call. Pass in the part that is needed"
                )
        if exposes:
            self._expose_entries(node.entries)
        return node

    def _expose_entries(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.expect >= Expect.OBJECT:
                self._expose(entry.number)

    def _entry(self, key: str | None, value: object, origin: tuple[Node, int]) -> Entry:
        if value is _ABSENT:
            return Entry(Expect.ABSENT, 0, key, None)
        if _is_value(value):
            return Entry(Expect.VALUE, 0, key, value)
        is_new = id(value) not in self._numbers
        number = self._number(value, origin)
        if is_new and issubclass(type(value), Tensor):
            return Entry(Expect.TENSOR, number, key, None)
        is_of_arguments = origin[0].source is Source.ROOTS or origin[0].holder in self._alike
        if is_new and is_of_arguments and (type(value) in (list, tuple, dict) or is_plain_object(value)):
            self._alike[number] = origin
            return Entry(Expect.ALIKE, number, key, None)
        if is_new and type(value) is collections.defaultdict and not value:
            self._empty[number] = origin
            self._expose(number)
        numbers = value.copy() if type(value) is list and natives.are_numbers(value) else None
        return Entry(Expect.OBJECT, number, key, numbers)

    def _add_probe(
        self, number: int, probe: Callable[[Any], object], label: str | None, *, exposes: bool = False
    ) -> None:
        value, again = (_result(probe, self.objects[number]) for _ in range(2))
        if value is not again and not (_is_value(value) and value == again):
            raise self._cannot_see(number)
        self._add(Source.CALL, number, [(label, value)], probe, exposes=exposes)

    def _cannot_see(self, number: int) -> Obstacle:
        what = f"{self.nodes.describe_object(number)}, a {name_of(type(self.objects[number]))}"
        return Obstacle(f"it uses {what} whose state Braze cannot see. {_MOVE_OUT}")

    def _open(self, number: int) -> None:
        """Guard what Python code has read of the object."""
        value = self.objects[number]
        kind = type(value)
        if issubclass(kind, Tensor):
            return self._open_tensor(number)
        if issubclass(kind, type):
            self.kept[id(value)] = value
            return None
        node_count = len(self.nodes.nodes)
        if kind is dict:
            if number not in self._exposed:
                self._add(
                    Source.KEYS, number, [(k, value.get(k, _ABSENT)) for k in self._keys.get(id(value), ())]
                )
        elif kind is types.CellType:
            if self._has(Kind.CELL, value):
                self._add_referents(number)
        elif kind is types.FunctionType:
            self._open_function(number)
        elif issubclass(kind, natives.WRAPPERS):
            self._add_referents(number, exposes=issubclass(kind, property))
        if id(value) in self._attributes and kind is not dict:
            self._open_attributes(number)
        if natives.is_immutable(kind):
            self.kept[id(value)] = value
        if len(self.nodes.nodes) == node_count and not (id(value) in self.kept and is_native(kind)):
            self._add(Source.ATTRIBUTES, number, ())

    def _open_tensor(self, number: int) -> None:
        tensor = self.objects[number]
        with torch._C.DisableTorchFunction():
            hooks = [tensor._backward_hooks, tensor._post_accumulate_grad_hooks]
        listing: list[tuple[str | None, object]] = [("hooks", _ABSENT if h is None else h) for h in hooks]
        for name, value in tuple((attributes_of(tensor) or {}).items()):
            if self._tensor_names is None or name in self._tensor_names:
                listing += [(None, name), (name, value)]
        self._add(Source.TENSOR, number, listing, self._tensor_names, exposes=True)
        if self._has(Kind.IDENTIFIED, tensor, "id"):
            self._add_probe(number, id, None)
        for name in self._class_names.get(id(type(tensor)), ()):
            if type(field := _lookup(type(tensor), name)) is types.MemberDescriptorType:
                self._add_probe(number, field.__get__, name, exposes=True)

    def _open_function(self, number: int) -> None:
        function = self.objects[number]
        code = function.__code__
        if not self._has(Kind.RAN, code):
            return
        self._guarded_code.add(id(code))
        self._root(function.__globals__, "")
        defaults = [_ABSENT if d is None else d for d in (function.__defaults__, function.__kwdefaults__)]
        labels = ("__code__", "__globals__", "__defaults__", "__kwdefaults__", *code.co_freevars)
        listing = (code, function.__globals__, *defaults, *(function.__closure__ or ()))
        self._expose_entries(
            self._add(Source.FUNCTION, number, zip(labels, listing, strict=True)).entries[2:4]
        )

    def _open_attributes(self, number: int) -> None:
        value = self.objects[number]
        kind = type(value)
        names = dict.fromkeys(self._attributes[id(value)])
        if issubclass(kind, types.ModuleType):
            names["__getattr__"] = None
            if sys.modules.get(name := vars(value).get("__name__", "")) is value:
                self._add(Source.KEYS, self._root(sys.modules, "sys.modules"), [(name, value)])
        elif issubclass(kind, torch.jit.ScriptModule):
            names["_c"] = None
        elif issubclass(kind, (dict, *natives.HOLDERS)) and kind is not types.SimpleNamespace:
            self._expose(number)
        elif natives.hidden_base(kind, is_transient=False):
            raise self._cannot_see(number)
        if issubclass(kind, threading.local):
            return self._open_local(number, names)
        own = attributes_of(value) or {}
        self._add(Source.ATTRIBUTES, number, [(name, own.get(name, _ABSENT)) for name in names])
        for name in names:
            field = _lookup(kind, name)
            if type(field) not in natives.FIELDS or name == "__class__":
                continue
            if natives.has_fields_to_probe(kind):
                self._add_probe(number, field.__get__, name)
            else:
                self._expose(number)

    def _open_local(self, number: int, names: Iterable[str]) -> None:
        """Each thread has its own attributes. No Python code may run while they are read."""
        kind = type(self.objects[number])
        hooks = ("__init__", "__getattr__", "__getattribute__")
        if any(type(_lookup(kind, name)) is types.FunctionType for name in hooks):
            raise self._cannot_see(number)
        for name in names:
            if not hasattr(type(_lookup(kind, name)), "__get__") or name == "__dict__":
                self._add_probe(number, operator.attrgetter(name), name)

    def _add_referents(self, number: int, *, exposes: bool = False) -> None:
        value = self.objects[number]
        referents = gc.get_referents(value)
        # A sequence gives its items from the last.
        is_sequence = type(value) in (list, tuple)
        labels = (f"[{n}]" if is_sequence else None for n in reversed(range(len(referents))))
        self._add(Source.REFERENTS, number, zip(labels, referents, strict=True), exposes=exposes)

    def _open_whole(self, number: int) -> None:
        """Guard all that native code can read of the object."""
        value = self.objects[number]
        kind = type(value)
        self._guard_class(kind)
        if issubclass(kind, type):
            self._guard_class(value)
        elif natives.is_unguarded_method(value):
            raise self._has_effect(number)
        elif issubclass(kind, types.BuiltinFunctionType | types.MethodWrapperType):
            self._judge_function(number)
        elif issubclass(kind, dict):
            self._add(Source.ITEMS, number, _items(value), exposes=True)
            has_order = issubclass(kind, collections.OrderedDict) and dict.__len__(value) > 1
            if has_order or issubclass(kind, collections.defaultdict):
                self._add_referents(number, exposes=True)
        elif kind is natives.CACHE and value.__module__ == "typing":
            # It is large, any annotation anywhere changes it, and what it has is constant.
            self._root(value.__wrapped__, "typing")
            self.kept[id(value)] = value
        elif issubclass(kind, natives.HOLDERS + natives.WRAPPERS):
            self._add_referents(number, exposes=True)
        elif natives.hidden_base(kind, is_transient=False):
            raise self._cannot_see(number)
        else:
            self._open_native(number)

    def _open_native(self, number: int) -> None:
        value = self.objects[number]
        kind = type(value)
        numpy = sys.modules.get("numpy")
        if issubclass(kind, weakref.ref):
            self._add_probe(number, weakref.ref.__call__, None, exposes=True)
        elif kind is contextvars.ContextVar:
            self._add_probe(number, contextvars.ContextVar.get, "get()", exposes=True)
        elif kind is bytearray and len(value) <= _MAX_ARRAY_BYTES:
            self._add_probe(number, bytes, None)
        elif kind is bytearray or (numpy and issubclass(kind, numpy.ndarray)):
            if kind is bytearray or value.nbytes > _MAX_ARRAY_BYTES or value.dtype.hasobject:
                what = self.nodes.describe_object(number)
                raise Obstacle(f"it reads {what}, an array that is too large to compare. Keep it in a tensor")
            self._add_probe(number, _LAYOUT, None)
            self._add_probe(number, operator.methodcaller("tobytes"), None)
        elif kind.__name__ == "_ArrayFunctionDispatcher":
            self._root(value._implementation, value.__name__)
        elif kind is torch._C.ScriptModule:
            self._add(Source.SCRIPT, number, ())
        elif kind in (torch._C.ScriptMethod, torch._C.ScriptFunction):
            if effect := natives.script_effect(value):
                raise Obstacle(
                    f"its TorchScript code has a {effect}, which a replay would leave out. Remove that"
                )
            if kind is torch._C.ScriptMethod:
                self._expose(self._root(value.owner, "the script module"))

    def _has_effect(self, number: int) -> Obstacle:
        what = self.nodes.describe_object(number)
        return Obstacle(f"it calls {what}, whose result or effect Braze cannot foresee. {_MOVE_OUT}")

    def _judge_function(self, number: int) -> None:
        function = self.objects[number]
        owner = natives.owner_of(function)
        if owner is not None:
            is_class = issubclass(type(owner), type)
            if natives.hidden_base(owner if is_class else type(owner), is_transient=is_class):
                raise self._has_effect(number)
            if not _is_value(owner):
                self._owners.add(held := self._number(owner, self.nodes.origins[number]))
                self._expose(held)
        elif not natives.is_pure(function):
            if not natives.is_getter(function) or _result(_CALL, function) is _ABSENT:
                raise self._has_effect(number)
            self._add_probe(number, _CALL, None)

    def _guard_class(self, cls: type) -> None:
        for base in order(cls):
            if id(base) in self._guarded_classes:
                continue
            self._guarded_classes.add(id(base))
            names, entries = self._class_names.get(id(base), {}), dict(namespace(base))
            if is_native(base):
                for name in names:
                    if type(entries.get(name)) is staticmethod:
                        self._root(entries[name], f"{base.__name__}.{name}")
                continue
            number = self._root(base, base.__name__)
            # Native code calls special methods, and some others such as an autograd Function's forward.
            called = [name for name, value in entries.items() if self._is_called(name, value)]
            is_whole = self._has(Kind.CLASS, base, "__dict__")
            listed = dict.fromkeys([*called, *names, *(entries if is_whole else ())])
            listing = [(name, entries.get(name, _ABSENT)) for name in listed]
            node = self._add(Source.CLASS, number, listing, (order(base), len(entries)), exposes=is_whole)
            self._keep_idle_methods(node)
            self._expose_entries(
                entry
                for entry in node.entries[: len(called)]
                if not natives.is_python_code(entries[str(entry.key)])
                and entry.key not in natives.INERT_SPECIALS
            )
            for name in ("__name__", "__qualname__"):
                if self._has(Kind.CLASS, base, name):
                    self._add_probe(number, type.__dict__[name].__get__, name)
            # A descriptor's methods are called without an instruction that names it.
            for name in names:
                if not is_native(kind := type(entries.get(name))):
                    self._guard_class(kind)

    def _keep_idle_methods(self, node: Node) -> None:
        """The class is kept anyway, and a function that has not run then needs no node."""
        for entry in node.entries:
            if (
                entry.expect is Expect.OBJECT
                and type(method := self.objects[entry.number]) is types.FunctionType
            ):
                self.kept[id(method)] = method

    def _is_called(self, name: str, value: Any) -> bool:
        if name.startswith("__") and name.endswith("__"):
            return callable(value) or value is None or type(value) is classmethod
        function = value.__func__ if type(value) in (staticmethod, classmethod) else value
        return type(function) is types.FunctionType and self._has(Kind.RAN, function.__code__)

    def _is_unaccounted(self, code: types.CodeType) -> bool:
        return id(code) not in self._guarded_code and not self._has(Kind.MADE, code)

    def _add_callbacks(self) -> None:
        held = self._trace.held.values()
        scopes = [s for s in held if type(s) is dict and str(s.get("__name__")).startswith(_CALLING_BACK)]
        for code in [code for code in held if type(code) is types.CodeType and self._is_unaccounted(code)]:
            for function in (scope.get(code.co_name) for scope in scopes):
                if type(function) is types.FunctionType and function.__code__ is code:
                    self._root(function, code.co_name)
        self._finish_work()

    def _require_all_followed(self) -> None:
        held = self._trace.held
        for (kind, address, name), place in self._trace.facts.items():
            subject: Any = held.get(address)
            if kind == Kind.INSTANCE and (base := natives.hidden_base(subject, is_transient=True)):
                raise Obstacle(
                    f"it uses a {name_of(base)}{at(place)}, whose state Braze cannot see. {_MOVE_OUT}"
                )
            if (
                kind in (Kind.CLASS, Kind.INSTANCE)
                and name
                and natives.is_unguarded(name, _lookup(subject, name))
            ):
                raise Obstacle(
                    f"it uses `{name}` of a {subject.__name__}{at(place)}, which no guard covers. {_MOVE_OUT}"
                )
            if kind == Kind.UNKNOWN or (kind == Kind.FORMAT and _FIELD_IN_TEMPLATE.search(name or "")):
                raise Obstacle(f"Braze cannot follow {name!r}{at(place)}. Read attributes by their names")
            if kind == Kind.RAN and self._is_unaccounted(subject):
                raise Obstacle(
                    f"native code calls `{subject.co_name}`{at(place)}, and Braze cannot see where that is "
                    "registered. Call the function without it"
                )


def _items(mapping: dict[Any, Any]) -> Listing:
    for key, value in tuple(dict.items(mapping)):
        yield None, key
        yield f"[{key!r}]" if type(key) in (str, int) else "[...]", value
