"""Random tensor programs, as lines of Python.

A value is "exact" while only correctly rounded ops have made it. Ops with a jump or a kink take exact values
alone, since a difference in the last place would change their answer.
"""

import math
import random
from dataclasses import dataclass

import torch
from torch.nn import functional

# Below a vector, with a tail, and split over threads.
SIZES = ((1, 2, 3, 5), (1, 3, 9, 17, 37), (2, 33, 70, 130))
MAX_ELEMENTS = 400_000
FLOATS = ("float32",) * 6 + ("float64", "float64", "bfloat16", "float16")
DTYPES = (*FLOATS, "int64", "int64", "int32", "int16", "int8", "uint8", "bool")
SPECIAL = (math.nan, math.inf, -math.inf, -0.0)

VIEWS = (
    "{a}.transpose({d}, {e})", "{a}.narrow({d}, {start}, {length})", "{a}.select({d}, {start})",
    "{a}.unsqueeze({d})", "{a}[..., ::2]", "{a}.flatten()", "{a}.reshape({a}.shape[::-1])",
    "{a}.expand(2, *{a}.shape)", "{a}.diagonal()", "{a}.unfold({d}, 2, 1)", "{a}.detach()",
    "{a}.chunk(2, {d})[-1]", "{a}.contiguous()",
)  # fmt: skip
KEEP_EXACT = (
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "-{a}", "{a} * {number}", "{a} + {number}", "{a} / 4",
    "{a}.clone()", "{a}.flip({d})", "{a}.roll({start}, {d})", "torch.cat([{a}, {b}], {d})",
    "torch.stack([{a}, {b}], {d})", "{a}.tril()", "functional.pad({a}, (1, 2))",
    "{a}.repeat(*[1] * ({a}.dim() - 1), 2)", "{a}.index_select({d}, picks % {size})",
    "{a}[picks % {a}.shape[0] - 1]", "{a}.index_copy({d}, picks[:1] % {size}, {b}.narrow({d}, 0, 1))",
    "{a}.gather({d}, torch.full_like({a}, {start}, dtype=torch.long))",
)  # fmt: skip
NEED_EXACT = (
    "{a} < {b}", "{a} == {b}", "{a} >= {number}", "torch.where({a} > 0, {a}, {b})", "{a}.to(torch.{dtype})",
    "{a}.abs()", "{a}.floor()", "{a}.sign()", "{a}.argmax({d})", "{a}.isnan()", "{a} & {b}", "{a} ^ {b}",
    "~{a}", "{a} % 3", "{a} // -2", "{a}.masked_fill({b} > 0, 2)", "{a}.any({d})", "{a}.relu()",
    "{a}.clamp(-1, 2)", "torch.maximum({a}, {b})", "{a}.amin({d})", "{a}.max({d}).values",
    "{a}.sort(dim={d}, stable=True).values", "{a}.nan_to_num(1, 2, -2)",
)  # fmt: skip
ROUND = (
    "{a}.sum({d})", "{a}.sum()", "{a}.mean({d}, keepdim=True)", "{a}.cumsum({d})", "{a}.tanh()",
    "{a}.sigmoid()", "{a}.tanh().sin()", "{a}.tanh().softmax({d})", "{a}.tanh() @ {b}.tanh().mT",
    "{a}.tanh().var({d}, correction=0)", "{a}.add({b}, alpha=2)",
    "{a}.index_add({d}, picks % {size}, {b}.index_select({d}, picks % {size}))",
    "functional.avg_pool1d({a}, 2, 1)",
)  # fmt: skip
WRITES = (
    "{a}.add_({b})", "{a}.mul_({number})", "{a}.copy_({b})", "{a}.neg_()", "{a}.zero_()",
    "{a}.sub_({b}.clone())", "{a}.index_fill_({d}, picks % {size}, 1)",
)  # fmt: skip
IS_HALF = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class Program:
    seed: int
    inputs: tuple
    """For each of x0, x1, ...: a shape, a dtype, whether it requires grad and has special values."""
    lines: tuple
    results: tuple
    device: str = "cpu"
    changes_sizes: bool = False

    def text(self):
        names = "".join(f"x{number}, " for number in range(len(self.inputs)))
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"def program({names}picks):\n{body}    return [{', '.join(self.results)}]\n"

    def function(self):
        scope = {"torch": torch, "functional": functional}
        exec(self.text(), scope)
        return scope["program"]

    def shapes(self, call):
        """Dims that broadcast together change together, but for a rare mismatch."""
        shapes = [shape for shape, *_ in self.inputs]
        if not self.changes_sizes:
            return shapes
        fixed, choose = random.Random(self.seed), random.Random(self.seed * 16 + call)
        growth = [fixed.choice((0, 3, 20, 20, 70)) for _ in range(3)]
        added = [choose.randint(0, most) for most in growth]
        # At first, sizes may be equal by chance; later some are 0 or 1.
        shared = choose.randint(2, 40) if call < fixed.choice((0, 0, 3)) else None

        def changed(size, place):
            if call >= 5 and choose.random() < 0.04:
                return choose.choice((0, 1, 1, size + added[place]))
            return size if size == 1 or not growth[place] else shared or size + added[place]

        return [
            tuple(changed(size, len(shape) - 1 - dim) for dim, size in enumerate(shape)) for shape in shapes
        ]

    def arguments(self, call):
        generator = torch.Generator().manual_seed(self.seed * 16 + call)
        tensors = []
        for shape, (_, dtype, requires_grad, has_special) in zip(self.shapes(call), self.inputs, strict=True):
            tensor = torch.randint(-8, 9, shape, generator=generator).to(getattr(torch, dtype))
            if tensor.is_floating_point():
                tensor /= 4
                if has_special and tensor.numel():
                    places = torch.randint(tensor.numel(), (len(SPECIAL),), generator=generator)
                    tensor.view(-1)[places] = torch.tensor(SPECIAL, dtype=tensor.dtype)
            tensors.append(tensor.to(self.device).requires_grad_(requires_grad))
        return (*tensors, torch.randint(1000, (5,), generator=generator).to(self.device))


def _inputs(choose):
    sizes = choose.choice(SIZES)
    shape = [choose.choice(sizes) for _ in range(choose.randint(1, 3))]
    while math.prod(shape) > MAX_ELEMENTS // 4:
        shape.pop()
    differentiates, has_special = choose.random() < 0.4, choose.random() < 0.25
    for _ in range(choose.randint(1, 3)):
        own = tuple(1 if choose.random() < 0.15 else size for size in shape[choose.random() < 0.15 :])
        dtype = choose.choice(DTYPES)
        # Eager adds up 16-bit gradients in 16 bits, which no tolerance covers.
        if differentiates and dtype in ("bfloat16", "float16"):
            dtype = "float32"
        yield own, dtype, differentiates and dtype.startswith("float"), has_special


def _address(tensor):
    return tensor.untyped_storage()._cdata


def _is_defined(template, a, b, dtype):
    """Whether eager's answer is the same on every processor, and for any order of its loops."""
    if "torch.{dtype}" in template:
        target = getattr(torch, dtype)
        if a.requires_grad and target in IS_HALF:
            return False
        return not a.is_floating_point() or target.is_floating_point or target == torch.bool
    if template in WRITES:
        overlaps = "{b}" in template and "clone" not in template and _address(a) == _address(b)
        truncates = b.is_floating_point() and not a.is_floating_point()
        return (
            not overlaps
            and not truncates
            and not torch._debug_has_internal_overlap(a)
            and _has_nested_strides(a)
        )
    return template not in ROUND or not {a.dtype, b.dtype} & set(IS_HALF)


def _has_nested_strides(tensor):
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def generate(seed):
    """Each line is run as it is chosen, so the program is valid."""
    choose = random.Random(seed)
    inputs = tuple(_inputs(choose))
    *tensors, picks = Program(seed, inputs, (), ()).arguments(0)
    values = {f"x{number}": tensor for number, tensor in enumerate(tensors)}
    inexact, lines, length = set(), [], choose.randint(2, 14)
    for _ in range(8 * length):
        if len(lines) == length:
            break
        first, second = (
            choose.choice(list(values)[-5:] if choose.random() < 0.7 else list(values)) for _ in "ab"
        )
        a, b = values[first], values[second]
        template = choose.choice(choose.choice((VIEWS, KEEP_EXACT, KEEP_EXACT, NEED_EXACT, ROUND, WRITES)))
        d, e, dtype = choose.randrange(a.dim() or 1), choose.randrange(a.dim() or 1), choose.choice(DTYPES)
        size = a.shape[d] if a.dim() else 1
        start = choose.randrange(size or 1)
        used = (a, b) if "{b}" in template else (a,)
        is_inexact = any(_address(tensor) in inexact for tensor in used)
        # An inexact value may not meet a wider type either, whose tolerance is narrower.
        if is_inexact and (template in NEED_EXACT or len({tensor.dtype for tensor in used}) > 1):
            continue
        if not _is_defined(template, a, b, dtype):
            continue
        code = template.format(
            a=first, b=second, d=d, e=e, size=size, start=start, length=choose.randint(0, size - start),
            number=choose.choice((0, 1, 2, -3, 0.5)), dtype=dtype,
        )  # fmt: skip
        try:
            result = eval(code, {"torch": torch, "functional": functional, "picks": picks}, dict(values))
        except (RuntimeError, IndexError, TypeError, ValueError):
            continue
        if result.numel() > MAX_ELEMENTS or result.dim() > 5:
            continue
        if (is_inexact or template in ROUND) and result.is_floating_point():
            inexact.add(_address(result))
        values[name := f"v{len(lines)}"] = result
        lines.append(f"{name} = {code}")
    computed = [name for name in values if name.startswith("v")]
    return Program(
        seed,
        inputs,
        tuple(lines),
        tuple(name for name in computed if name == computed[-1] or choose.random() < 0.3),
    )
