"""Libraries that run without PyTorch."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from ._extension import LoadedLibrary, export_subject
from ._runner import Mode, mode_number
from ._subject import Examples, Subject

Input = Tensor | float | Sequence[float]

_NEEDS_A_VALUE = "the host code needs a value"
_THROUGH_TORCH_EXPORT = (
    "Hugging Face's models skip such branches under torch.export: pass dynamic_shapes={} to go through that."
)


def export(
    model: Callable[..., Any],
    args: Examples,
    path: str | os.PathLike[str],
    *,
    kwargs: dict[str, Any] | None = None,
    dynamic_shapes: Any = None,
    mode: Mode = "default",
    target: Literal["host", "x86-64-v3", "x86-64-v4", "cuda:sm_80", "cuda:sm_90"] = "host",
    name: str = "",
    threads: int = 0,
) -> None:
    """Compile a module, or a function such as a whole training step, into a shared library and a C header.

    The tensors among the example arguments become the library's inputs; a step with an optimizer gets one
    more, `learning_rate`, and then `momentum` if a scheduler cycles that. The model and its optimizer are
    left as they were.

    Args:
        dynamic_shapes: As for `torch.export.export`, through which a module then goes. The library takes
            all sizes in those ranges, and is tuned for the examples'. With `{}`, all shapes stay fixed.
        mode: For a CPU, "max-autotune" times the kernels' choices. For a GPU, "reduce-overhead" launches
            a CUDA graph.
        target: The processors or GPUs that it must run on.
        name: The prefix of the C functions; by default, from the file's name.
        threads: How many to plan for; by default, PyTorch's.
    """
    subject = Subject(model, args, kwargs, is_strict=True)
    with torch.set_grad_enabled(torch.is_grad_enabled() and not isinstance(model, nn.Module)):
        if dynamic_shapes is not None:
            subject.free_sizes(dynamic_shapes)
        try:
            export_subject(subject, os.fsencode(path), mode_number(mode), target, name, threads)
        except RuntimeError as error:
            if dynamic_shapes is None and isinstance(model, nn.Module) and _NEEDS_A_VALUE in str(error):
                raise RuntimeError(f"{error} {_THROUGH_TORCH_EXPORT}") from None
            raise


class TensorSpec(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    """With -1 for a dynamic size."""


class Library:
    """A loaded library, with a state of its own."""

    def __init__(self, path: str | os.PathLike[str], threads: int = 0) -> None:
        self._loaded = LoadedLibrary(os.fsencode(path), threads)
        self.inputs = [TensorSpec(name, dtype, tuple(shape)) for name, dtype, shape in self._loaded.inputs()]
        self.outputs = [
            TensorSpec(name, dtype, tuple(shape)) for name, dtype, shape in self._loaded.outputs()
        ]

    def __call__(self, /, *args: Input, **kwargs: Input) -> Any:
        """Return the one output, or else a tuple of them. Numbers stand for a float64 tensor."""
        names = [spec.name for spec in self.inputs]
        if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
            raise TypeError(f"braze: the library's inputs are ({', '.join(names)}). Pass each once.")
        inputs = (*args, *(kwargs[name] for name in names[len(args) :]))
        outputs = self._loaded.run([x if isinstance(x, Tensor) else _as_tensor(x) for x in inputs])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def state_dict(self) -> dict[str, Tensor]:
        """Copy the weights, the optimizer's state and the random state."""
        return self._loaded.state()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Replace those that are named: all of them or, on an error, none."""
        self._loaded.set_state(dict(state))


def _as_tensor(value: Any) -> Tensor:
    is_array = hasattr(value, "__array__")
    return torch.tensor(value, dtype=None if is_array else torch.float64, device="cpu")


def load(path: str | os.PathLike[str], threads: int = 0) -> Library:
    """Open a library from `export` or `braze compile`. It is code: load only those that you trust.

    With 0 threads it takes as many as PyTorch has.
    """
    return Library(path, threads)
