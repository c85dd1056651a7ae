"""A compiled DataLoader gives the plain one's batches."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

import braze

pytestmark = pytest.mark.filterwarnings(
    "ignore:The transform `ToTensor", "ignore:This DataLoader will create"
)

COUNT = 44


def pictures(transform, kind=datasets.CIFAR100):
    dataset = kind.__new__(kind)
    shapes = {datasets.FashionMNIST: (14, 12), datasets.SVHN: (3, 14, 12)}
    values, labels = (
        torch.randint(256, (COUNT, *shapes.get(kind, (14, 12, 3)))).byte(),
        torch.randint(9, (COUNT,)),
    )
    dataset.data = values if kind is datasets.FashionMNIST else values.numpy()
    dataset.targets = labels if kind is datasets.FashionMNIST else labels.tolist()
    dataset.labels, dataset.transform, dataset.target_transform = labels.int().numpy(), transform, None
    return dataset


def augmentation(T):
    return T.Compose(
        [
            T.RandomCrop(12, 2),
            T.RandomHorizontalFlip(),
            T.GaussianBlur(3),
            T.ToTensor(),
            T.Normalize([0.5], [0.2]),
        ]
    )


def tensors():
    return data.TensorDataset(
        torch.randn(3, COUNT).t(), torch.arange(COUNT), torch.rand(COUNT, 2, 3, 3) > 0.5
    )


def compare(make_loader, epochs=3, between=lambda loader, epoch: None):
    """Return the compiled loader."""
    runs = []
    for wrap in (lambda loader: loader, braze.compile):
        torch.manual_seed(0)
        loader, batches = wrap(make_loader()), []
        for epoch in range(epochs):
            between(loader, epoch)
            # The step's own draws come between those of the batches.
            batches += [(batch, torch.rand(1)) for batch in loader]
        runs.append(batches)
    assert isinstance(loader, data.DataLoader) and len(runs[0]) == len(runs[1]) > 0
    for got, want in zip(runs[1], runs[0], strict=True):
        assert type(got[0]) is type(want[0])
        torch.testing.assert_close(got, want, check_stride=True)
    return loader


def assert_all_at_once(loader):
    stats = braze.stats(loader)
    assert stats["compiled_calls"] == stats["calls"] > 0, braze.explain(loader)


DATASETS = {
    "tensors": tensors,
    "split": lambda: data.random_split(tensors(), [0.7, 0.3])[0],
    "subsets": lambda: data.Subset(data.Subset(tensors(), np.arange(3, 40)), range(1, 30, 2)),
    "v1": lambda: pictures(augmentation(v1)),
    "v2": lambda: data.Subset(pictures(augmentation(v2)), torch.arange(30)),
    "grey": lambda: pictures(augmentation(v1), datasets.FashionMNIST),
    "planes": lambda: pictures(augmentation(v2), datasets.SVHN),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", DATASETS)
def test_data_sets(name, workers):
    assert_all_at_once(
        compare(lambda: data.DataLoader(DATASETS[name](), 7, shuffle=True, num_workers=workers))
    )


TRANSFORMS = {
    "reflect": lambda T: [T.RandomCrop((14, 9), (1, 2), padding_mode="reflect"), T.ToTensor()],
    "edges": lambda T: [T.Pad((1, 2, 3, 4), padding_mode="edge"), T.CenterCrop((9, 11)), T.PILToTensor()],
    "fill": lambda T: [
        T.RandomCrop(13, (1, 0, 2, 3), fill=(9, 8, 7)),
        T.RandomVerticalFlip(0.3),
        T.ToTensor(),
    ],
    "one way": lambda T: [T.RandomCrop((14, 10)), T.RandomCrop((14, 10)), T.ToTensor()],
    "tensor first": lambda T: [T.ToTensor(), T.RandomCrop(12, 3, fill=1), T.GaussianBlur((3, 5), (0.5, 1.5))],
    "convert": lambda T: [T.PILToTensor(), T.RandomHorizontalFlip(), T.ConvertImageDtype(torch.float64)],
    "image": lambda T: [v2.ToImage(), T.RandomCrop(12, 2), v2.ToDtype(torch.float32, scale=True)],
}


@pytest.mark.parametrize("version", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, version):
    assert_all_at_once(
        compare(lambda: data.DataLoader(pictures(version.Compose(TRANSFORMS[name](version))), 16))
    )


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_distributed_sampler(options):
    def make():
        dataset = pictures(augmentation(v1))
        return data.DataLoader(
            dataset, 5, sampler=data.DistributedSampler(dataset, 2, 1), drop_last=True, **options
        )

    assert_all_at_once(compare(make, between=lambda loader, epoch: loader.sampler.set_epoch(epoch)))


def test_changes_between_epochs_are_followed():
    def change(loader, epoch):
        loader.dataset.data[epoch] = 0
        loader.dataset.transform = [augmentation(v1), v1.ToTensor(), v1.Lambda(v1.functional.pil_to_tensor)][
            epoch
        ]

    loader = compare(lambda: data.DataLoader(pictures(None), 11), between=change)
    assert braze.stats(loader)["compiled_calls"] == 8 and "Lambda" in braze.explain(loader)


class Noisy(data.TensorDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)[0] + torch.rand(1)


class OwnLoader(data.DataLoader):
    pass


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: data.DataLoader(Noisy(torch.randn(9, 2)), 4), "is a Noisy"),
        (lambda: data.DataLoader(tensors(), 4, collate_fn=lambda rows: rows[0]), "collate_fn"),
        (lambda: data.DataLoader(tensors(), None), "makes no batches"),
        (lambda: OwnLoader(tensors(), 4), "is a OwnLoader"),
        (
            lambda: data.DataLoader(pictures(v1.Compose([v1.ColorJitter(0.5), v1.ToTensor()])), 9),
            "ColorJitter",
        ),
    ],
)
def test_other_loaders_work_as_they_are(make, reason):
    loader = compare(make)
    assert braze.stats(loader)["compiled_calls"] == 0 and reason in braze.explain(loader)


def test_unusual_indices():
    compare(lambda: data.DataLoader(tensors(), batch_sampler=[[-1, 2], [3, 3]]))
    with pytest.raises(IndexError):
        list(braze.compile(data.DataLoader(tensors(), batch_sampler=[[0, COUNT]])))


def test_it_keeps_its_data_set_and_pickles():
    plain = data.DataLoader(tensors(), 8)
    loader = braze.compile(plain)
    assert loader.dataset is plain.dataset and len(loader) == len(plain) and braze.compile(loader) is loader
    copied = pickle.loads(pickle.dumps(loader))
    torch.testing.assert_close(list(copied), list(plain))
    assert_all_at_once(copied)
