"""Convolutions and products with their activation and residual sum attached.

On an x86 CPU, weights that never change can be packed into oneDNN's own layout, and the whole runs as one
kernel. These are the operators that `torch.compile` emits, without its minutes of start-up. Where a
gradient must pass, and on other devices, the plain operators run.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Activation = Literal["none", "relu", "gelu", "swish"]
Weights = tuple[Tensor, Tensor | None]

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu_,
    "gelu": F.gelu,
    "swish": F.silu,
}
_ONEDNN = torch.ops.mkldnn


@cache
def _has_kernels(dtype: torch.dtype) -> bool:
    if not (
        torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
    ):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and _ONEDNN._is_mkldnn_bf16_supported())


def _fuses(x: Tensor, dtype: torch.dtype) -> bool:
    needs_gradient = x.requires_grad and torch.is_grad_enabled()
    return x.is_cpu and x.numel() > 0 and not needs_gradient and _has_kernels(dtype)


def geometry_of(conv: nn.Conv2d) -> tuple:
    return conv.padding, conv.stride, conv.dilation, conv.groups


def convolve(
    geometry: tuple, weights: Weights, x: Tensor, then: Activation = "none", plus: Tensor | None = None
) -> Tensor:
    """`then(conv(x) + plus)`, for a layer's `geometry_of`."""
    padding, stride, dilation, groups = geometry
    x = F.conv2d(x, *weights, stride, padding, dilation, groups)
    return _PLAIN[then](x if plus is None else x.add_(plus))


class FrozenConvolution:
    """`convolve`, for weights that never change."""

    def __init__(self, conv: nn.Conv2d, weights: Weights) -> None:
        self.weight, self.bias = weights
        self.geometry = geometry_of(conv)
        self.by_shape: dict[torch.Size, Tensor] = {}
        self.by_layout: dict[bytes, Tensor] = {}

    def _packed(self, shape: torch.Size) -> Tensor:
        """oneDNN picks one of a few layouts by the input's shape, and converts between them very slowly."""
        if shape not in self.by_shape:
            packed = _ONEDNN._reorder_convolution_weight(self.weight, *self.geometry, shape)
            layout = _ONEDNN._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self.by_shape[shape] = self.by_layout.setdefault(layout, packed)
        return self.by_shape[shape]

    def __call__(self, x: Tensor, then: Activation = "none", plus: Tensor | None = None) -> Tensor:
        if not _fuses(x, self.weight.dtype):
            return convolve(self.geometry, (self.weight, self.bias), x, then, plus)
        x = x.to(self.weight.dtype).contiguous(memory_format=torch.channels_last)
        layer = (self._packed(x.shape), self.bias, *self.geometry)
        if plus is None:
            return _ONEDNN._convolution_pointwise(x, *layer, then, [], "")
        return _ONEDNN._convolution_pointwise.binary(x, plus.to(x.dtype), *layer, "add", None, then, [], "")


def residual(x: Tensor, convs: Sequence[Callable[..., Tensor]], shortcut: Callable | None) -> Tensor:
    """A ResNet block. Each of `convs` takes `convolve`'s last two arguments."""
    skipped = x if shortcut is None else shortcut(x)
    for conv in convs[:-1]:
        x = conv(x, "relu")
    return convs[-1](x, "relu", skipped)


def _halved(x: Tensor) -> Tensor:
    """The largest of each three along the second axis, at every other place."""
    pooled, odd = x[:, ::2].clone(), x[:, 1::2]
    pooled[:, : odd.shape[1]].clamp_min_(odd)
    pooled[:, 1:].clamp_min_(odd[:, : pooled.shape[1] - 1])
    return pooled


def stem_pool(x: Tensor) -> Tensor:
    """A ResNet's max pooling, after its ReLU. Floats that are not negative order as their bits do."""
    if not _fuses(x, x.dtype):
        return F.max_pool2d(x, kernel_size=3, stride=2, padding=1)
    bits = x.permute(0, 2, 3, 1).view(torch.int16 if x.itemsize == 2 else torch.int32)
    return _halved(_halved(bits).transpose(1, 2)).view(x.dtype).permute(0, 3, 2, 1)


class FrozenLinear:
    """`then(linear(x)) + plus`, for weights that never change."""

    def __init__(self, weights: Weights) -> None:
        self.weight, self.bias = weights
        self.packed: Tensor | None = None

    def __call__(self, x: Tensor, then: Activation = "none", plus: Tensor | None = None) -> Tensor:
        if self.weight.dtype == torch.bfloat16 and _fuses(x, torch.bfloat16):  # fp32 has MKL
            if self.packed is None:
                self.packed = _ONEDNN._reorder_linear_weight(self.weight, 512)
            x = _ONEDNN._linear_pointwise(x.to(torch.bfloat16), self.packed, self.bias, then, [], "none")
        else:
            x = _PLAIN[then](F.linear(x, self.weight, self.bias))
        return x if plus is None else x.add_(plus)
