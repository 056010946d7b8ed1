"""The few layers that the methods and the fast path add to a stock model."""

from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

COSINE_SCALE = 20.0
EPSILON = 1e-5


class FoldedConv2d(Conv2d):
    """Detectron2's convolution with its frozen norm folded in, on channels-last weights.

    The stored tensors stay as they are. While none of them trains, the folded copy is kept.
    """

    _kept: tuple[Any, Tensor, Tensor | None] | None = None

    def _fold(self, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        weight, bias, norm = self.weight, self.bias, self.norm
        if isinstance(norm, FrozenBatchNorm2d):
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = norm.bias + scale * (-norm.running_mean if bias is None else bias - norm.running_mean)
        return weight.to(dtype, memory_format=torch.channels_last), None if bias is None else bias.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        kind = x.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
        if self.weight.requires_grad:
            self._kept = None
            weight, bias = self._fold(dtype)
        else:
            key = (dtype, x.device, self.weight._version)
            if self._kept is None or self._kept[0] != key:
                self._kept = (key, *self._fold(dtype))
            _, weight, bias = self._kept
        x = F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        if self.norm is not None and not isinstance(self.norm, FrozenBatchNorm2d):
            x = self.norm(x)
        return x if self.activation is None else self.activation(x)


def fold_norms(model: nn.Module) -> None:
    FrozenBatchNorm2d.convert_frozen_batchnorm(model)
    for module in model.modules():
        if type(module) is Conv2d:
            module.__class__ = FoldedConv2d


def _unit(rows: Tensor) -> Tensor:
    return rows / (rows.norm(dim=1, keepdim=True) + EPSILON)


class CosineClassifier(nn.Module):
    """TFA's classifier. In training its rows are projected to unit length outside autograd."""

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    @torch.no_grad()
    def project(self) -> None:
        self.weight.copy_(_unit(self.weight))

    def forward(self, x: Tensor) -> Tensor:
        return COSINE_SCALE * F.linear(_unit(x), self.weight if self.training else _unit(self.weight))


class DecoupledAffine(nn.Module):
    """DeFRCN's branch: scale the gradient that flows back, then a scale and bias for each channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1, channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(1, channels, 1, 1))
        self.gradient_scale = 1.0

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            x = x.detach() + self.gradient_scale * (x - x.detach()) if self.gradient_scale else x.detach()
        return torch.addcmul(self.bias, x, self.weight)


class Projection(nn.Module):
    """FSCE's embedding of a region."""

    def __init__(self, width: int, out: int = 128) -> None:
        super().__init__()
        self.head = nn.Sequential(xavier_linear(width, width), nn.ReLU(), xavier_linear(width, out))

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(self.head(x).float(), dim=1)


def xavier_linear(width: int, out: int) -> nn.Linear:
    """Caffe2's Xavier start."""
    layer = nn.Linear(width, out)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    nn.init.zeros_(layer.bias)
    return layer


class SpatialMean(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(dim=(2, 3))
