"""Decides when a function's calls are traced, and keeps the variants that come of it.

The first call just runs, since it often sets things up. The second is traced, and guards are derived from the
state that it leaves. The calls that are then observed prove the guards: they must look at nothing else, and
leave all of it as it was. Numbers are the exception: one that has changed is left to the call's tape.
"""

from typing import Any

from torch import Size, Tensor

from ._arguments import Arguments, summarize
from ._containers import Result, named_parts, result_like
from ._extension import Attempt, Function, Numbers, roots_of
from ._frames import printable
from ._nodes import Site
from ._number_uses import use_by
from ._trace import Kind, Obstacle, Trace, at, traced
from ._variant import Variant
from ._writers import Contents, Writers

Flat = tuple[object, tuple[Any, ...], dict[str, Any]]
"""What an attempt takes as the arguments: the function modes, and the call's own."""

_MAX_VARIANTS = 16
_MAX_LOOSE_SITES = 1 << 14
_FREE_MISFIRES = 3
_MAX_MISFIRES_OF_A_PATH = 8
_FREE_DERIVATIONS = 32
_CALLS_THAT_PAY_FOR_A_DERIVATION = 64
_MAX_WAIT_EXPONENT = 10


class Watch:
    def __init__(self, function: Function) -> None:
        self.variants: tuple[Variant, ...] = ()
        """The extension tries them in this order."""
        self._function = function
        self._wait = 1
        """So many calls that no variant fits are not traced."""
        self._first_shapes: list[Size] | None = None
        self._derivations = 0
        self._misfires = 0
        """Derivations since guards were last proved."""
        self._knows_cause = False
        """Whether explain has been told why the last derivation came to nothing."""
        self._obstacle_of_path = (
            "it makes a new class, or runs new code, in each call. Make that once, outside"
        )
        """Why guards have not come to cover the paths that calls take."""
        self._last_summary: dict[str, str] | None = None
        self._writers = Writers(self._refuse)
        self._loose: set[Site] = set()
        """Where numbers have changed."""

    def prefer(self, variant: Variant) -> None:
        self.variants = (variant, *self._others(variant))[:_MAX_VARIANTS]

    def loosen(self, body: object, flat: Flat) -> bool:
        """Return whether a variant has failed for its numbers alone, and now allows any there."""
        return any(self._loosen(variant, body, flat) for variant in self.variants)

    def _loosen(self, variant: Variant, body: object, flat: Flat) -> bool:
        if not variant.has_failed_at_numbers():
            return False
        changed = variant.guards.changed_numbers(self._function, body, flat)
        sites = [variant.nodes.site_of(variant.nodes.nodes[node], position) for node, position in changed]
        if not sites or None in sites:
            return False
        loosened = variant.loosened(known := set(filter(None, sites)))
        if len(loosened.names_of_numbers) == len(variant.names_of_numbers):
            return False
        self._loose = known | (self._loose if len(self._loose) < _MAX_LOOSE_SITES else set())
        self.variants = self._others(variant)
        self.prefer(loosened)
        return True

    def run(self, call: Arguments, flat: Flat, found: tuple[Variant, Attempt] | None) -> Any:
        """Run the host code."""
        if found is None:
            return self._run_unguarded(call, flat)
        variant, attempt = found
        if attempt.is_observed():
            return self._run_observed(call, flat, variant, attempt)
        self._note_changing_arguments(call)
        return self._function.call(*call, None)

    def _others(self, variant: Variant) -> tuple[Variant, ...]:
        return tuple(other for other in self.variants if other is not variant)

    def _refuse(self, why: object) -> None:
        self._function.note_refusal(printable(str(why)))

    def _run_unguarded(self, call: Arguments, flat: Flat) -> Any:
        is_early = not self._derivations and self._has_other_shapes_than_first(call)
        if not is_early and self._wait > 0:
            self._wait -= 1
            if self._derivations:
                return self._function.call(*call, None)
            is_early = True
        contents = Contents(call)
        if is_early or self._writers.knows(contents):
            result = self._function.call(*call, None)
            self._writers.note(contents, call)
            return result
        self._note_change()
        summary = summarize(call.parts())
        result, trace = traced(self._function.call, *call, None)
        self._count_derivation()
        self._writers.note(contents, call)
        try:
            _require_same_arguments(summary, call)
            self._derive(trace, call, flat)
        except Obstacle as obstacle:
            self._refuse(obstacle)
            self._misfires += 1
            self._knows_cause = True
        return result

    def _has_other_shapes_than_first(self, call: Arguments) -> bool:
        """True at most once: a trace would hold up the second call, whose shapes may never come again."""
        shapes = [part.shape for _, part in call.parts() if isinstance(part, Tensor) and not part.is_nested]
        if self._wait > 0:
            self._first_shapes = shapes
            return False
        first, self._first_shapes = self._first_shapes, None
        return first is not None and first != shapes

    def _count_derivation(self) -> None:
        """Each costs as much as many calls, so they thin out unless replays come of them."""
        self._derivations += 1
        self._knows_cause = False
        self._misfires += 1
        paid = _FREE_DERIVATIONS + self._function.stats()["calls"] // _CALLS_THAT_PAY_FOR_A_DERIVATION
        excess = max(0, self._misfires - _FREE_MISFIRES, self._derivations - paid)
        self._wait = 2 ** min(excess, _MAX_WAIT_EXPONENT) - 1

    def _derive(self, trace: Trace, call: Arguments, flat: Flat) -> None:
        paths = {id(value): path for path, value in reversed(list(call.parts()))}
        roots = roots_of(self._function, call.body, flat)
        try:
            listing = [(paths.get(id(root), "an argument"), root) for root in roots]
            self.prefer(Variant.derived(trace, listing, self._loose))
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            # Objects can be stranger than the walk expects, and the call itself has gone well.
            raise Obstacle(f"Braze failed to look into its state: {error!r}") from error

    def _run_observed(self, call: Arguments, flat: Flat, variant: Variant, attempt: Attempt) -> Any:
        def check() -> dict[int, int] | None:
            return variant.guards.check(self._function, call.body, flat)

        numbers, is_check = Numbers(use_by), attempt.checks_for_drift()
        call = call.with_own_numbers()
        flat = (flat[0], call.args, call.kwargs)
        before = check()
        if before is None or not (
            is_check
            or variant.guards.follow(self._function, call.body, flat, numbers, variant.names_of_numbers)
        ):  # Another thread has changed something meanwhile, or is following the same numbers.
            return self._function.call(*call, None)
        present = variant.at_present()
        parts = list(call.parts())
        summary = summarize(parts)
        if is_check:
            result, trace = self._function.call(*call, attempt), None
        else:
            result, trace = traced(self._function.call, *call, attempt, numbers=numbers)
        after = check()
        if (after is None and self._loosen(variant, call.body, flat)) or (trace is None and after != before):
            return result
        like = Result(next, [])
        why = ""
        try:
            if trace is not None:
                _require_same_arguments(summary, call)
                self._require_no_writes(variant, before, after)
                _require_no_addresses(trace, parts)
                if not present.covers(trace, {*before.values(), *(id(part) for _, part in parts)}):
                    self._widen(variant, present.joined(trace), call, flat)
                    return result
                if what := numbers.conclude():
                    raise _change_of(what)
                self._misfires = 0
            roots = roots_of(self._function, call.body, flat)
            like = result_like(result, present.reached | {id(part) for _, part in parts}, roots)
        except Obstacle as obstacle:
            why = printable(str(obstacle))
            self._knows_cause = True
        attempt.learn(self._function, variant.guards, call.body, flat, result, like, numbers, why)
        return result

    def _require_no_writes(
        self, variant: Variant, before: dict[int, int], after: dict[int, int] | None
    ) -> None:
        if after == before:
            return
        if after is None:
            what = variant.describe_failure()
            if self._misfires:
                self.variants = self._others(variant)
        else:
            what = variant.nodes.describe_object(next(n for n in before if before[n] != after[n]))
        raise _change_of(what)

    def _widen(self, variant: Variant, trace: Trace, call: Arguments, flat: Flat) -> None:
        """Other shapes or arguments have led the code along another path."""
        if self._misfires > _MAX_MISFIRES_OF_A_PATH:
            raise Obstacle(self._obstacle_of_path)
        self._count_derivation()
        try:
            self._derive(trace, call, flat)
        except Obstacle as obstacle:
            self._obstacle_of_path = str(obstacle)
            raise
        self.variants = self._others(variant)

    def _note_change(self) -> None:
        """Say why no variant fits."""
        variants = self.variants
        nearest = next((variant for variant in variants if not variant.has_failed_at_roots()), None)
        if nearest is not None and not self._misfires:
            self._function.add_note(
                printable(f"The host code ran again when {nearest.describe_failure()} changed.")
            )
        elif variants and self._misfires >= _FREE_MISFIRES and not self._knows_cause:
            what = (nearest or variants[0]).describe_failure()
            self._refuse(
                f"{what} differs from call to call. Change it less often, or pass its values as tensors"
            )

    def _note_changing_arguments(self, call: Arguments) -> None:
        summary = summarize(call.parts())
        last, self._last_summary = self._last_summary, None if self._last_summary else summary
        if last is None:
            return
        if path := _first_difference(last, summary):
            self._refuse(
                f"the argument `{path}` differs from call to call: {last.get(path, 'nothing')}, then "
                f"{summary.get(path, 'nothing')}. Pad tensors to a few shapes, and pass numbers as tensors"
            )
        else:
            self._refuse("the layout of a tensor that it uses differs from call to call. Keep to a few")


def _change_of(what: str) -> Obstacle:
    return Obstacle(
        f"it changes {what}. Do that outside the compiled function, or keep it in a tensor and change "
        "that in place"
    )


def _first_difference(a: dict[str, str], b: dict[str, str]) -> str | None:
    return next((path for path in (*a, *b) if a.get(path) != b.get(path)), None)


def _require_same_arguments(before: dict[str, str], call: Arguments) -> None:
    if path := _first_difference(before, summarize(call.parts())):
        raise Obstacle(f"it changes its argument `{path}`. Return the new value instead")


def _require_no_addresses(trace: Trace, parts: list[tuple[str, Any]]) -> None:
    """Containers among the arguments are guarded by their contents alone."""
    for path, part in parts:
        for name in (None, "id") if not isinstance(part, Tensor) and named_parts(part) else ():
            if place := trace.facts.get((Kind.IDENTIFIED, id(part), name)):
                raise Obstacle(f"it asks which object `{path}` is{at(place)}. Compare its contents instead")
