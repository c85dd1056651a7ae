"""Runs one case eagerly and compiled, and many cases in processes that may crash."""

import multiprocessing
import multiprocessing.connection
import os
import warnings
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import braze

# A failure of the compiler must not pass as a run in eager.
os.environ["BRAZE_STRICT"] = "1"
os.environ.setdefault("BRAZE_CACHE_MB", "0")

TOLERANCES = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
SECONDS_PER_JOB = 600


@dataclass
class Verdict:
    cases: int = 0
    compiled: int = 0
    symbolic: int = 0
    breaks: bool = False
    fallbacks: set = field(default_factory=set)
    faults: list = field(default_factory=list)

    def add_stats(self, function):
        stats = braze.stats(function)
        self.cases += 1
        self.compiled += stats["compiled_calls"] > 0
        explanation = braze.explain(function)
        self.symbolic += "sizes are symbolic" in explanation
        self.faults += [line for line in explanation.splitlines() if "BRAZE_CHECK" in line]
        self.breaks |= stats["graph_breaks"] > 0
        self.fallbacks |= set(stats["fallback_ops"])


def is_plain(tensor):
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def fresh(tree, dtype=None):
    """Copy the tensors, with their strides. With `dtype`, floats are converted to it."""

    def copy(tensor):
        if dtype is not None and tensor.is_floating_point():
            return tensor.detach().to(dtype, copy=True).requires_grad_(tensor.requires_grad)
        if not is_plain(tensor) or tensor.is_conj() or tensor.is_neg():
            return tensor.detach().clone().requires_grad_(tensor.requires_grad)
        storage = tensor.untyped_storage().clone()
        view = tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
        # Without its Python storage, the copy is a tensor like any other.
        return view.requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, copy, tree)


def observe(function, arguments, seed=0):
    torch.manual_seed(seed)
    try:
        return tree_leaves((function(*arguments), arguments))
    except Exception as error:
        return error


def _sharing(leaves):
    tensors = [leaf for leaf in leaves if torch.is_tensor(leaf) and is_plain(leaf) and leaf.numel()]
    addresses = [tensor.untyped_storage()._cdata for tensor in tensors]
    return [addresses.index(address) for address in addresses]


def _values_differ(got, want, find_truth):
    if not want.is_floating_point() and not want.is_complex():
        return not torch.equal(got, want)
    if want.is_complex():
        got, want = (torch.view_as_real(tensor.resolve_conj()) for tensor in (got, want))
    tolerance = TOLERANCES.get(want.dtype, 0)
    got, want = got.double(), want.double()
    # A sum's rounding error goes with the size of its terms, for which the typical result stands in.
    typical = max(1.0, want.nan_to_num(0, 0, 0).abs().median().item())
    far = ~torch.isclose(got, want, tolerance, tolerance * typical, equal_nan=True)
    if not far.any():
        return False
    # Where eager itself is inexact, it is enough to be about as close to the answer in float64.
    truth = find_truth()
    if truth is None or truth.shape != want.shape:
        return True
    allowed = 4 * (want - truth).nan_to_num(0, 0, 0).abs().max() + tolerance * (typical + truth.abs())
    return not ((got - truth).abs() <= allowed)[far].all()


def difference(got, want, find_truth=lambda: None, compares_values=True):
    """Say how two results of observe() differ, or nothing. `find_truth` gives a third, in float64."""
    if isinstance(got, Exception) or isinstance(want, Exception):
        return "" if type(got) is type(want) else f"compiled: {got!r:.200}; eager: {want!r:.200}"
    if len(got) != len(want):
        return "another number of results"
    for position, (a, b) in enumerate(zip(got, want, strict=True)):
        if not torch.is_tensor(b):
            if isinstance(b, bool | int | float) and a != b and b == b:
                return f"value {position}: {a} for {b}"
            continue
        if not torch.is_tensor(a) or (a.dtype, a.device, a.shape, a.requires_grad) != (
            b.dtype,
            b.device,
            b.shape,
            b.requires_grad,
        ):
            return f"value {position}: another type, device or shape"
        if not is_plain(b):
            a, b = a.cpu().to_dense(), b.cpu().to_dense()
        if not b.numel() or b.is_meta:
            continue
        if any(s != t for s, t, size in zip(a.stride(), b.stride(), b.shape, strict=True) if size > 1):
            return f"value {position}: strides {a.stride()} for {b.stride()}"

        def truth(position=position):
            leaves = find_truth()
            found = leaves[position] if isinstance(leaves, list) and len(leaves) == len(want) else None
            return found.detach().double() if torch.is_tensor(found) and is_plain(found) else None

        if compares_values and _values_differ(a.detach(), b.detach(), truth):
            worst = (a.detach() != b.detach()).flatten() * (a.double() - b.double()).abs().nan_to_num(
                1e300
            ).flatten()
            at = worst.argmax()
            return (
                f"value {position} of {tuple(b.shape)}: {a.flatten()[at].item()} for {b.flatten()[at].item()}"
            )
    return "" if _sharing(got) == _sharing(want) else "storage is shared differently"


def gradients(outputs, leaves):
    """Differentiate for fixed, uneven gradients of the outputs."""
    outputs = [t for t in tree_leaves(outputs) if torch.is_tensor(t) and t.requires_grad and is_plain(t)]
    leaves = [t for t in tree_leaves(leaves) if torch.is_tensor(t) and t.requires_grad]
    if not outputs or not leaves:
        return []
    return torch.autograd.grad(
        outputs, leaves, [_pattern(t.shape, t.dtype, t.device) for t in outputs], allow_unused=True
    )


_PATTERNS = {}


def _pattern(shape, dtype, device):
    """The eager run comes first and makes it, so that the compiled one runs only the ops under test."""
    key = shape, dtype, device
    if key not in _PATTERNS:
        _PATTERNS[key] = ((torch.arange(shape.numel()) * 7 % 11 - 4) / 4).to(device, dtype).view(shape)
    return _PATTERNS[key]


def _serve(work, connection, threads):
    warnings.simplefilter("ignore")
    torch.set_num_threads(threads)
    while (job := connection.recv()) is not None:
        _PATTERNS.clear()
        connection.send(work(job))


def run_jobs(work, jobs, device, processes, threads=1):
    """CUDA does not survive a fork, so its jobs run here."""
    if device == "cpu":
        yield from run_isolated(work, jobs, processes, threads)
        return
    warnings.simplefilter("ignore")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield from ((job, work(job)) for job in jobs)


def run_isolated(work, jobs, processes, threads=1):
    """Yield each job with its verdict. A process that dies or hangs is a fault of its job."""
    context, waiting, busy = multiprocessing.get_context("fork"), list(reversed(jobs)), {}

    def start():
        ours, theirs = context.Pipe()
        child = context.Process(target=_serve, args=(work, theirs, threads), daemon=True)
        child.start()
        theirs.close()
        return ours, child

    idle = [start() for _ in range(processes)]
    while waiting or busy:
        while waiting and idle:
            connection, child = idle.pop()
            busy[connection] = child, waiting.pop()
            connection.send(busy[connection][1])
        ready = multiprocessing.connection.wait(list(busy), SECONDS_PER_JOB)
        for connection in ready or list(busy):
            child, job = busy.pop(connection)
            try:
                if not ready:
                    child.kill()
                yield job, connection.recv()
                idle.append((connection, child))
            except EOFError:
                child.join()
                yield job, Verdict(faults=[f"the process died with code {child.exitcode}"])
                idle.append(start())
    for connection, child in idle:
        connection.send(None)
        child.join()
