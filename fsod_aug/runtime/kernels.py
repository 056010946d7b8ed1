"""Convolutions and products with their activation and residual sum attached.

On an x86 CPU, weights that never change can be packed into oneDNN's own layout, and the whole runs as one
kernel. These are the operators that `torch.compile` emits, without its minutes of start-up. They have no
gradient.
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
def _packs(device: str, dtype: torch.dtype) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (device == "cpu" and is_x86 and torch.backends.mkldnn.is_available()):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and _ONEDNN._is_mkldnn_bf16_supported())


def pack_filters(weight: Tensor, conv: nn.Conv2d) -> Tensor:
    if not _packs(weight.device.type, weight.dtype):
        return weight
    some_input = [1, conv.in_channels, 64, 64]
    return _ONEDNN._reorder_convolution_weight(
        weight, conv.padding, conv.stride, conv.dilation, conv.groups, some_input
    )


def convolve(
    conv: nn.Conv2d, weights: Weights, x: Tensor, then: Activation = "none", plus: Tensor | None = None
) -> Tensor:
    """`then(conv(x) + plus)`, with `weights` in place of the layer's own."""
    weight, bias = weights
    if not weight.is_mkldnn:
        x = F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
        return _PLAIN[then](x if plus is None else x.add_(plus))
    x = x.to(weight.dtype).contiguous(memory_format=torch.channels_last)
    layer = (weight, bias, conv.padding, conv.stride, conv.dilation, conv.groups)
    if plus is None:
        return _ONEDNN._convolution_pointwise(x, *layer, then, [], "")
    return _ONEDNN._convolution_pointwise.binary(x, plus.to(x.dtype), *layer, "add", None, then, [], "")


def residual(x: Tensor, convs: Sequence[Callable[..., Tensor]], shortcut: Callable | None) -> Tensor:
    """A ResNet block. Each of `convs` takes `convolve`'s last two arguments."""
    skipped = x if shortcut is None else shortcut(x)
    for conv in convs[:-1]:
        x = conv(x, "relu")
    return convs[-1](x, "relu", skipped)


def pack_matrix(weight: Tensor) -> Tensor:
    packs = weight.dtype == torch.bfloat16 and _packs(weight.device.type, weight.dtype)  # fp32 has MKL
    return _ONEDNN._reorder_linear_weight(weight, 512) if packs else weight


def linear(x: Tensor, weights: Weights, then: Activation = "none", plus: Tensor | None = None) -> Tensor:
    """`then(linear(x)) + plus`."""
    weight, bias = weights
    if weight.is_mkldnn:
        x = _ONEDNN._linear_pointwise(x, weight, bias, then, [], "none")
    else:
        x = _PLAIN[then](F.linear(x, weight, bias))
    return x if plus is None else x.add_(plus)
