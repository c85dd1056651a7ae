"""Makes the batches of the data sets that lie in memory."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Subset, TensorDataset


class Unsupported(Exception):
    """Why samples have to be fetched one by one, as a clause."""


class Maker(NamedTuple):
    make: Callable[[np.ndarray], list[Tensor]]
    """The batch of those rows of the innermost data set."""
    length: int
    form: tuple[Any, ...]
    """Equal for makers that work alike."""
    subsets: Sequence[Any] = ()
    """The indices of each, from the outermost."""

    def rows_of(self, indices: Sequence[Any]) -> np.ndarray:
        for subset in self.subsets:
            rows = _checked(indices, len(subset))
            is_array = isinstance(subset, np.ndarray | Tensor)
            indices = (
                np.asarray(subset)[rows] if is_array else operator.itemgetter(*rows.tolist(), 0)(subset)[:-1]
            )
        return _checked(indices, self.length)


def _checked(indices: Sequence[Any], length: int) -> np.ndarray:
    """PyTorch's own code raises the error for any others."""
    try:
        rows = np.asarray(indices)
    except ValueError as error:
        raise Unsupported from error
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= length:
        raise Unsupported
    return rows.astype(np.int64, copy=False)


def _fetches_like(dataset: Any, kind: Any) -> bool:
    return all(
        getattr(type(dataset), name, None) is getattr(kind, name, None) and name not in vars(dataset)
        for name in ("__getitem__", "__getitems__")
    )


def maker_for(dataset: Any) -> Maker:
    subsets = []
    while _fetches_like(dataset, Subset):
        indices = dataset.indices
        if type(indices) not in (list, tuple, range, np.ndarray, Tensor) or not getattr(
            indices, "is_cpu", True
        ):
            raise Unsupported(
                f"the indices of its subset are a {type(indices).__name__} that Braze cannot read"
            )
        subsets.append(indices)
        dataset = dataset.dataset
    maker = _of_tensors(dataset.tensors) if _fetches_like(dataset, TensorDataset) else _of_pictures(dataset)
    return maker._replace(subsets=subsets)


def _of_tensors(tensors: Sequence[Tensor]) -> Maker:
    if not tensors or any(
        type(t) is not Tensor or t.layout != torch.strided or t.requires_grad for t in tensors
    ):
        raise Unsupported("its data set has a tensor that is sparse, of a subclass, or requires grad")

    def make(rows: np.ndarray) -> list[Tensor]:
        positions = torch.from_numpy(rows)
        return [tensor.index_select(0, positions.to(tensor.device)) for tensor in tensors]

    return Maker(make, min(map(len, tensors)), tuple((t.dtype, t.stride()) for t in tensors))


_PICTURE_SETS = {
    "CIFAR10": ("targets", True),
    "MNIST": ("targets", False),
    "USPS": ("targets", False),
    "SVHN": ("labels", False),
    "STL10": ("labels", False),
}
"""Each with the name of its labels, and whether its channels come last."""


def _of_pictures(dataset: Any) -> Maker:
    known = sys.modules.get("torchvision.datasets")
    name = next(
        (name for name in _PICTURE_SETS if known and _fetches_like(dataset, getattr(known, name))), None
    )
    if name is None:
        raise Unsupported(
            f"its data set is a {type(dataset).__name__}. Braze knows TensorDataset, Subset, and "
            f"torchvision's {', '.join(_PICTURE_SETS)} and their kin"
        )
    from ._pictures import Pipeline

    labels, has_channels_last = getattr(dataset, _PICTURE_SETS[name][0]), _PICTURE_SETS[name][1]
    if labels is None or dataset.target_transform is not None:
        raise Unsupported("its data set has no labels, or a target_transform")
    data = dataset.data.numpy() if type(dataset.data) is Tensor and dataset.data.is_cpu else dataset.data
    if not isinstance(data, np.ndarray) or data.dtype != np.uint8 or data.ndim not in (3, 4):
        raise Unsupported("its pictures are not one array of bytes")
    pictures = data[:, None] if data.ndim == 3 else data.transpose(0, 3, 1, 2) if has_channels_last else data
    pipeline = Pipeline(dataset.transform, *pictures.shape[2:])

    def make(rows: np.ndarray) -> list[Tensor]:
        if isinstance(labels, np.ndarray | Tensor):
            chosen = torch.as_tensor(labels[rows])
            chosen = chosen if name == "CIFAR10" else chosen.long()
        else:
            items = [labels[row] for row in rows.tolist()]
            chosen = torch.utils.data.default_collate(items if name == "CIFAR10" else list(map(int, items)))
        return [pipeline.apply(torch.from_numpy(pictures[rows])), chosen]

    return Maker(make, min(len(pictures), len(labels)), (type(labels), pictures.shape[1:], pipeline.form))
