"""Pointwise kernels that treat NaN, infinity or their numbers otherwise than the CPU's."""

import torch

from .registry import replaces, wide

aten = torch.ops.aten


@replaces("hardtanh_backward")
def hardtanh_backward(grad, x, low, high):
    return aten.hardtanh_backward(grad, x, low, high).where(~x.isnan(), grad)


@replaces("hardshrink_backward", "softshrink_backward")
def shrink_backward(grad, x, bound):
    return aten.hardshrink_backward(grad, x, bound).where(~x.isnan(), grad)


@replaces("elu_backward")
def elu_backward(grad, alpha, scale, input_scale, is_result, x):
    return aten.elu_backward(
        grad, alpha, scale, input_scale, is_result, x.nan_to_num(1, torch.inf, -torch.inf)
    )


@replaces("logit_backward")
def logit_backward(grad, x, eps):
    return aten.logit_backward(grad, x, eps).where(~x.isnan(), x)


@replaces("logit")
def logit(x, eps):
    return wide(x).logit(eps).to(x.dtype) if x.is_floating_point() else x.logit(eps)


def _refusing_endless_degrees(name):
    @replaces(name)
    def polynomial(x, n):
        """The CPU takes a float that fits no integer for a negative one, and a GPU for the largest."""
        if (torch.as_tensor(n) > 2**31).any():
            raise RuntimeError(f"a GPU would never end {name} of such a degree")
        return getattr(aten, name)(x, n)


for _kind in ("chebyshev_polynomial_", "shifted_chebyshev_polynomial_"):
    for _letter in "tuvw":
        _refusing_endless_degrees(f"special_{_kind}{_letter}")
