"""A compiled DataLoader keeps its sampler, seeds and workers, and makes each batch at once."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, default_collate, get_worker_info

from ._batches import Maker, Unsupported, maker_for

_SAMPLES_IN_TRIAL = 8


class CompiledLoader(DataLoader[Any]):
    """It has no constructor of its own, since Lightning makes loaders again by their signatures."""

    def counts(self) -> Tensor:
        """For the main process and each worker: its batches, and those of them that were made at once."""
        if len(vars(self).get("_braze_counts", ())) <= self.num_workers:
            self._braze_counts = torch.zeros(self.num_workers + 1, 2, dtype=torch.int64, device="cpu")
        return self._braze_counts

    def _get_iterator(self) -> Any:
        if _why_not_batched(self):
            return super()._get_iterator()
        twin = copy.copy(self)
        counts = self.counts().share_memory_() if self.num_workers else self.counts()
        vars(twin).update(dataset=_Batches(self.dataset, counts), collate_fn=_as_it_is)
        return DataLoader._get_iterator(twin)


def compile_loader(loader: DataLoader[Any]) -> DataLoader[Any]:
    if type(loader) is not DataLoader:
        return loader
    compiled = object.__new__(CompiledLoader)
    vars(compiled).update(vars(loader), _iterator=None)
    return compiled


def stats_of_loader(loader: DataLoader[Any]) -> dict[str, Any]:
    batches, at_once = loader.counts().sum(0).tolist() if isinstance(loader, CompiledLoader) else (0, 0)
    return {"calls": batches, "compiled_calls": at_once}


def explain_loader(loader: DataLoader[Any]) -> str:
    if why := _why_not_batched(loader):
        return f"Braze: this loader fetches its samples one by one, as before, because {why}.\n"
    batches, at_once = stats_of_loader(loader).values()
    text = f"Braze: this loader makes a batch at a time, and has made {at_once} so.\n"
    if batches > at_once:
        text += f"{batches - at_once} were fetched one by one: their indices or a trial did not fit.\n"
    return text


def _why_not_batched(loader: DataLoader[Any]) -> str:
    if type(loader) is DataLoader:
        return "it is not compiled. Use what braze.compile(loader) returns"
    if not isinstance(loader, CompiledLoader):
        return f"it is a {type(loader).__name__}, which may fetch in its own way"
    if isinstance(loader.dataset, torch.utils.data.IterableDataset):
        return "its data set is iterable"
    if loader.batch_sampler is None:
        return "it makes no batches"
    if loader.collate_fn is not default_collate:
        return "it has a collate_fn of its own"
    try:
        maker_for(loader.dataset)
    except Unsupported as error:
        return str(error)
    return ""


def _as_it_is(batch: Any) -> Any:
    return batch


class _Batches:
    """Stands in for a data set. Its attributes are that one's, for a worker_init_fn."""

    def __init__(self, dataset: Dataset[Any], counts: Tensor) -> None:
        vars(self).update(_dataset=dataset, _counts=counts, _trials={})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_dataset" not in vars(self):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __getitems__(self, indices: Any) -> Any:
        batch = self._at_once(indices) if type(indices) in (list, tuple) and indices else None
        worker = get_worker_info()
        counts = self._counts.numpy()[worker.id + 1 if worker and worker.id + 1 < len(self._counts) else 0]
        counts += 1, batch is not None
        return self._one_by_one(indices) if batch is None else batch

    def _one_by_one(self, indices: Any) -> Any:
        fetch = getattr(self._dataset, "__getitems__", None)
        return default_collate(fetch(indices) if fetch else [self._dataset[index] for index in indices])

    def _at_once(self, indices: Any) -> list[Tensor] | None:
        # The data set is looked at for each batch, since a program may change its transforms at any time.
        try:
            maker = maker_for(self._dataset)
            rows = maker.rows_of(indices)
        except Unsupported:
            return None
        if maker.form not in self._trials:
            self._trials[maker.form] = self._try(maker, indices[:_SAMPLES_IN_TRIAL], rows[:_SAMPLES_IN_TRIAL])
        layouts = self._trials[maker.form]
        if layouts is None:
            return None
        return [
            part.contiguous(memory_format=layout)
            for part, layout in zip(maker.make(rows), layouts, strict=True)
        ]

    def _try(self, maker: Maker, indices: Any, rows: np.ndarray) -> list[torch.memory_format] | None:
        """Give the layouts of PyTorch's own batch, unless that differs, as under a new torchvision."""
        with torch.random.fork_rng(devices=[]):
            want, wanted_state = self._one_by_one(indices), torch.get_rng_state()
        with torch.random.fork_rng(devices=[]):
            try:
                got, state = maker.make(rows), torch.get_rng_state()
            except (RuntimeError, TypeError, ValueError):
                return None
        if not torch.equal(state, wanted_state) or len(got) != len(want) or not all(map(_agree, got, want)):
            return None
        return [torch.contiguous_format if part.is_contiguous() else torch.channels_last for part in want]


def _agree(got: Tensor, want: Tensor) -> bool:
    if (type(got), got.dtype, got.shape) != (type(want), want.dtype, want.shape):
        return False
    if not want.is_contiguous() and not want.is_contiguous(memory_format=torch.channels_last):
        return False
    tolerance = 8 * torch.finfo(want.dtype).eps if want.is_floating_point() else 0
    # A blurred pixel that lies halfway between two levels may round to the other.
    others = ~torch.isclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    return int(others.sum()) <= want.numel() // 1000
