"""Gives a case other sizes in each call. Where that makes it invalid, the errors are compared."""

import random

import torch
from harness import is_plain
from torch.utils._pytree import tree_leaves, tree_map_only


def resized(arguments, label, call):
    """Equal sizes stay equal. They only grow, so indices stay in range."""
    tensors = [leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
    sizes = sorted({size for tensor in tensors if is_plain(tensor) for size in tensor.shape if size > 1})
    fixed, choose = random.Random(label), random.Random(f"{label} {call}")
    changing = [size for size in sizes if fixed.random() < 0.6] or sizes[-1:]
    new_sizes = {size: size + call + choose.choice((0, 1, 3, 9)) for size in changing}

    def grow(tensor):
        if not is_plain(tensor) or not set(tensor.shape) & set(new_sizes):
            return tensor
        outermost_first = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
        grown = tensor.detach()
        for dim, size in enumerate(tensor.shape):
            if size in new_sizes:
                grown = grown.index_select(dim, torch.arange(new_sizes[size], device=tensor.device) % size)
        like = torch.empty_permuted(grown.shape, outermost_first, dtype=tensor.dtype, device=tensor.device)
        return like.copy_(grown).requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, grow, arguments)
