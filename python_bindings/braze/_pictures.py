"""torchvision's common transforms, for a whole batch with parameters for each picture."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision import transforms as v1
from torchvision.transforms import v2

from ._batches import Unsupported


class _Stage(NamedTuple):
    apply: Callable[..., Tensor]
    """It takes the batch, and for each draw the values of all pictures."""
    draws: Sequence[Callable[[], Tensor]] = ()


class Pipeline:
    def __init__(self, transform: Any, height: int, width: int) -> None:
        """It starts from bytes, which the data set would have made PIL's images of."""
        self._size = height, width
        self._is_tensor = False
        self._stages: list[_Stage] = []
        transforms = list(_flattened(transform))
        self.form = tuple((type(each), repr(_settings(each))) for each in transforms)
        for each in transforms:
            self._add(each)
        if not self._is_tensor:
            raise Unsupported("its transforms give no tensor")

    def apply(self, batch: Tensor) -> Tensor:
        draws = [draw for stage in self._stages for draw in stage.draws]
        # Each picture draws all its parameters before the next one does.
        drawn = [[draw().item() for draw in draws] for _ in range(len(batch))]
        values = iter(torch.tensor(drawn, dtype=torch.float64).unbind(1))
        for stage in self._stages:
            batch = stage.apply(batch, *(next(values) for _ in stage.draws))
        return batch

    def _add(self, transform: Any) -> None:
        name = type(transform).__name__
        is_v2 = type(transform) is getattr(v2, name, None)
        if not is_v2 and type(transform) is not getattr(v1, name, None):
            name = ""
        match name:
            case "ToTensor" if not self._is_tensor:
                self._stages.append(_Stage(lambda batch: batch.to(torch.get_default_dtype()).div_(255)))
                self._is_tensor = True
            case "PILToTensor" | "ToImage":
                self._is_tensor = True
            case "ToPureTensor" | "Identity":
                pass
            case "Normalize" | "ConvertImageDtype" | "ToDtype" if self._is_tensor:
                self._stages.append(_Stage(transform))
            case "RandomHorizontalFlip" | "RandomVerticalFlip":
                dim = 3 if name == "RandomHorizontalFlip" else 2
                self._stages.append(_Stage(partial(_flip, dim, transform.p), [partial(torch.rand, 1)]))
            case "GaussianBlur":
                blur = partial(_blur, _weights_v2 if is_v2 else _weights_v1, transform.kernel_size)
                self._stages.append(_Stage(blur, [lambda: torch.empty(1).uniform_(*transform.sigma)]))
            case "Pad":
                self._pad(transform, _sides(transform.padding))
            case "CenterCrop" if all(map(operator.le, transform.size, self._size)):
                height, width = transform.size
                top, left = (
                    round((whole - part) / 2) for whole, part in zip(self._size, transform.size, strict=True)
                )
                self._stages.append(_Stage(lambda batch: batch[..., top : top + height, left : left + width]))
                self._size = height, width
            case "RandomCrop":
                self._crop_at_random(transform, is_v2)
            case _:
                label = getattr(transform, "__name__", type(transform).__name__)
                raise Unsupported(f"Braze cannot do its transform {label} for a whole batch")

    def _pad(self, transform: Any, sides: Sequence[int]) -> None:
        if not any(sides):
            return
        fill = transform.fill
        if isinstance(fill, dict) or min(sides) < 0:
            raise Unsupported("it pads by a negative amount, or with a fill for each type")
        left, top, right, bottom = sides
        self._size = self._size[0] + top + bottom, self._size[1] + left + right
        self._stages.append(_Stage(partial(_pad, sides, transform.padding_mode, fill or 0)))

    def _crop_at_random(self, transform: Any, is_v2: bool) -> None:
        if transform.padding is not None:
            # The second version keeps them as left, right, top and bottom.
            self._pad(
                transform,
                [transform.padding[i] for i in (0, 2, 1, 3)] if is_v2 else _sides(transform.padding),
            )
        room = [whole - part for whole, part in zip(self._size, transform.size, strict=True)]
        if min(room) < 0:
            raise Unsupported("its RandomCrop is larger than the padded pictures")
        self._size = transform.size
        moves = [bool(each if is_v2 else any(room)) for each in room]
        draws = [
            partial(torch.randint, each + 1, (1,)) for each, does in zip(room, moves, strict=True) if does
        ]
        self._stages.append(_Stage(partial(_crop, self._size, moves), draws))


def _flattened(transform: Any) -> Iterator[Any]:
    if isinstance(transform, torch.nn.Module) and (transform._forward_hooks or transform._forward_pre_hooks):
        raise Unsupported("one of its transforms has a hook")
    if type(transform) in (v1.Compose, v2.Compose, torch.nn.Sequential):
        for part in getattr(transform, "transforms", transform):
            yield from _flattened(part)
    elif transform is not None:
        yield transform


def _settings(transform: Any) -> list[object]:
    plain = (int, float, str, tuple, list, torch.dtype)
    return [value for value in getattr(transform, "__dict__", {}).values() if isinstance(value, plain)]


def _sides(padding: int | Sequence[int]) -> list[int]:
    """Left, top, right and bottom."""
    given = list(padding) if isinstance(padding, Sequence) else [padding]
    return given * (4 // len(given))


def _pad(sides: Sequence[int], mode: Any, fill: Any, batch: Tensor) -> Tensor:
    left, top, right, bottom = sides
    count, channels, height, width = batch.shape
    if mode == "constant":
        padded = batch.new_empty(count, channels, top + height + bottom, left + width + right)
        padded[:] = torch.tensor(fill).view(-1, 1, 1)
        padded[..., top : top + height, left : left + width] = batch
        return padded
    rows, columns = (
        np.pad(np.arange(height), (top, bottom), mode),
        np.pad(np.arange(width), (left, right), mode),
    )
    return batch.index_select(2, torch.from_numpy(rows)).index_select(3, torch.from_numpy(columns))


def _crop(size: Sequence[int], moves: Sequence[bool], batch: Tensor, *drawn: Tensor) -> Tensor:
    offsets = iter(drawn)
    tops, lefts = (
        next(offsets).long() if does else torch.zeros(len(batch), dtype=torch.int64) for does in moves
    )
    return batch.unfold(2, size[0], 1).unfold(3, size[1], 1)[torch.arange(len(batch)), :, tops, lefts]


def _flip(dim: int, chance: float, batch: Tensor, drawn: Tensor) -> Tensor:
    chosen = (drawn.to(torch.get_default_dtype()) < chance).nonzero().flatten()
    return batch.index_copy_(0, chosen, batch.index_select(0, chosen).flip(dim))


# The two versions round differently.


def _weights_v1(size: int, sigmas: Tensor) -> Tensor:
    offsets = torch.arange(size, dtype=sigmas.dtype) - size // 2
    densities = ((offsets / sigmas).square() * -0.5).exp()
    return densities / densities.sum(1, keepdim=True)


def _weights_v2(size: int, sigmas: Tensor) -> Tensor:
    reach = (size - 1) / math.sqrt(8)
    return (-(torch.linspace(-reach, reach, size, dtype=sigmas.dtype) / sigmas).square()).softmax(1)


def _blur(
    weights: Callable[[int, Tensor], Tensor], size: Sequence[int], batch: Tensor, sigmas: Tensor
) -> Tensor:
    dtype = batch.dtype if batch.is_floating_point() else torch.float32
    across, down = (weights(length, sigmas.to(dtype)[:, None]) for length in size)
    kernels = (down[:, :, None] * across[:, None]).repeat_interleave(batch.shape[1], 0)
    # Each channel of each picture is a group of one convolution.
    planes = batch.to(dtype, memory_format=torch.contiguous_format).reshape(1, len(kernels), *batch.shape[2:])
    padded = functional.pad(planes, [size[0] // 2] * 2 + [size[1] // 2] * 2, "reflect")
    blurred = functional.conv2d(padded, kernels[:, None], groups=len(kernels)).view(batch.shape)
    if batch.is_floating_point():
        return blurred
    if batch.shape[1] == 1:
        # A grey picture alone gets another algorithm, and a pixel halfway between two levels would show that.
        for index in ((blurred.frac() - 0.5).abs().flatten(1).amin(1) < 2e-4).nonzero().flatten().tolist():
            blurred[index] = functional.conv2d(padded[:, index : index + 1], kernels[index, None, None])[0]
    return blurred.round_().to(batch.dtype)
