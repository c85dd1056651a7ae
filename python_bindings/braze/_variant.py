"""One state of all that a function's host code looks at, with the guards that recognise it."""

from collections.abc import Collection
from typing import Any, NamedTuple

from torch import Tensor

from ._derivation import Derivation, Listing
from ._extension import Guards
from ._nodes import Nodes, Site, Source
from ._trace import Kind, Trace


class Variant(NamedTuple):
    guards: Guards
    nodes: Nodes
    held: dict[int, Any]
    kept: dict[int, object]
    reached: frozenset[int]
    """The addresses of the guarded objects, but for tensors, which others may replace."""
    names_of_numbers: list[str]

    @staticmethod
    def derived(trace: Trace, roots: Listing, loose: Collection[Site]) -> "Variant":
        derivation = Derivation(trace, roots)
        objects, nodes = derivation.objects, derivation.nodes
        lasting = {*nodes.addresses, *trace.held, id(None)}
        nodes = nodes._replace(
            facts={fact: place for fact, place in trace.facts.items() if fact[1] in lasting}
        )
        reached = {id(value) for value in objects if not issubclass(type(value), Tensor)} - derivation.owned
        return Variant._of(nodes.loosened(loose) if loose else nodes, trace.held, derivation.kept, reached)

    @staticmethod
    def _of(
        nodes: Nodes, held: dict[int, Any], kept: dict[int, object], reached: Collection[int]
    ) -> "Variant":
        guarded = frozenset(reached).intersection(nodes.addresses)
        return Variant(
            Guards(nodes.nodes, nodes.addresses), nodes, held, kept, guarded, nodes.names_of_numbers()
        )

    def loosened(self, sites: Collection[Site]) -> "Variant":
        """With any numbers allowed at those sites."""
        return Variant._of(self.nodes.loosened(sites), self.held, self.kept, self.reached)

    def has_failed_at_numbers(self) -> bool:
        number, position = self.guards.failure()
        return self.nodes.site_of(self.nodes.nodes[number], position) is not None

    def at_present(self) -> "Variant":
        """With the addresses of the objects that the guards have last found in place of the first ones."""
        moved = {self.nodes.addresses[n]: address for n, address in self.guards.alike_addresses().items()}
        facts = {
            (kind, moved.get(at, at), name): place for (kind, at, name), place in self.nodes.facts.items()
        }
        reached = frozenset(moved.get(address, address) for address in self.reached)
        return self._replace(nodes=self.nodes._replace(facts=facts), reached=reached)

    def covers(self, trace: Trace, tensors: set[int]) -> bool:
        """Whether a call that began with these guards holding, and with these tensors, read nothing else."""
        return trace.instructions > 0 and all(
            fact in self.nodes.facts
            for fact in trace.facts
            if fact[1] in self.reached
            or fact[1] in trace.held
            or fact[1] == id(None)
            or (fact[0] == Kind.IDENTIFIED and fact[2] is not None and fact[1] in tensors)
        )

    def joined(self, trace: Trace) -> Trace:
        """The trace of a call that takes both its path and those that this variant covers."""
        instructions = trace.instructions and trace.instructions + len(self.nodes.facts)
        return Trace(trace.facts | self.nodes.facts, trace.held | self.held, instructions)

    def has_failed_at_roots(self) -> bool:
        return self.nodes.nodes[self.guards.failure()[0]].source is Source.ROOTS

    def describe_failure(self) -> str:
        number, position = self.guards.failure()
        node = self.nodes.nodes[number]
        # Once a sequence has another length, its positions tell nothing.
        return self.nodes.describe_entry(node, -1 if node.source is Source.REFERENTS else position)
