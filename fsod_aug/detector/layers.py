"""The few layers that the methods and the fast path add to a stock model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from weakref import WeakKeyDictionary

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn
from torch.nn import functional as F

from fsod_aug.runtime import kernels
from fsod_aug.runtime.kernels import Activation, Weights

COSINE_SCALE = 20.0
EPSILON = 1e-5


_FROZEN: WeakKeyDictionary[nn.Module, tuple[tuple, Callable]] = WeakKeyDictionary()
_SHARED: ContextVar[dict | None] = ContextVar("shared weights", default=None)

Prepare = Callable[
    [torch.dtype], Weights
]  # a layer's weights in the form and precision that it computes with


def _dtype(x: Tensor) -> torch.dtype:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _trained(layer: nn.Module, x: Tensor, prepare: Prepare) -> Weights:
    _FROZEN.pop(layer, None)
    shared, key = _SHARED.get(), (layer, _dtype(x))
    if shared is None:
        return prepare(key[1])
    if key not in shared:
        with torch.enable_grad():  # the first use may be one without a gradient
            shared[key] = prepare(key[1])
    return shared[key]


def _frozen(layer: nn.Module, x: Tensor, prepare: Prepare, kernel: Callable[[Weights], Callable]) -> Callable:
    state = (_dtype(x), x.device, x.dim(), layer.get_parameter("weight")._version)
    kept = _FROZEN.get(layer)
    if kept is None or kept[0] != state:
        kept = _FROZEN[layer] = state, kernel(prepare(state[0]))
    return kept[1]


@contextmanager
def one_graph() -> Iterator[None]:
    """Within this block, which ends in one backward pass, a trained layer prepares its weights once."""
    token = _SHARED.set({})
    try:
        yield
    finally:
        _SHARED.reset(token)


class FoldedConv2d(Conv2d):
    """Detectron2's convolution with its frozen norm folded in. The stored tensors stay as they are."""

    def _fold(self, dtype: torch.dtype) -> Weights:
        weight, bias, norm = self.weight, self.bias, self.norm
        if isinstance(norm, FrozenBatchNorm2d):
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = norm.bias + scale * (-norm.running_mean if bias is None else bias - norm.running_mean)
        return weight.to(dtype, memory_format=torch.channels_last), None if bias is None else bias.to(dtype)

    def forward(self, x: Tensor, then: Activation = "none", plus: Tensor | None = None) -> Tensor:
        then = "relu" if isinstance(self.activation, nn.ReLU) else then
        if self.weight.requires_grad:
            return kernels.convolve(kernels.geometry_of(self), _trained(self, x, self._fold), x, then, plus)
        return _frozen(self, x, self._fold, partial(kernels.FrozenConvolution, self))(x, then, plus)


class FusedBasicBlock(BasicBlock):
    def forward(self, x: Tensor) -> Tensor:
        return kernels.residual(x, (self.conv1, self.conv2), self.shortcut)


class FusedBottleneck(BottleneckBlock):
    def forward(self, x: Tensor) -> Tensor:
        return kernels.residual(x, (self.conv1, self.conv2, self.conv3), self.shortcut)


class FusedStem(BasicStem):
    def forward(self, x: Tensor) -> Tensor:
        return kernels.stem_pool(self.conv1(x, "relu"))


class RegionLinear(nn.Linear):
    """Also takes pooled regions unflattened. Frozen, it reorders its weights once, not each region."""

    def forward(self, x: Tensor) -> Tensor:
        reorder = x.dim() == 4 and not self.weight.requires_grad

        def prepare(dtype: torch.dtype) -> Weights:
            weight = self.weight.view(-1, *x.shape[1:]).permute(0, 2, 3, 1) if reorder else self.weight
            return weight.to(dtype).flatten(1), self.bias.to(dtype)

        if self.weight.requires_grad:
            return F.linear(x.flatten(1), *_trained(self, x, prepare))
        kernel = _frozen(self, x, prepare, kernels.FrozenLinear)
        return kernel((x.permute(0, 2, 3, 1) if reorder else x).flatten(1))


def _folds(conv: Conv2d) -> bool:
    activation_fits = conv.activation is None or isinstance(conv.activation, nn.ReLU)
    return activation_fits and (conv.norm is None or isinstance(conv.norm, FrozenBatchNorm2d))


def accelerate(model: nn.Module) -> None:
    """Layers with a group norm or an unusual activation stay as Detectron2 has them."""
    FrozenBatchNorm2d.convert_frozen_batchnorm(model)
    fused = {BasicBlock: FusedBasicBlock, BottleneckBlock: FusedBottleneck, BasicStem: FusedStem}
    for name, module in model.named_modules():
        if type(module) is Conv2d and _folds(module):
            module.__class__ = FoldedConv2d
        elif type(module) is nn.Linear and "box_predictor" not in name:
            module.__class__ = RegionLinear
        elif type(module) in fused and _folds(module.conv1):
            module.__class__ = fused[type(module)]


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
        if x.requires_grad and self.gradient_scale != 1:
            x = x.detach() + self.gradient_scale * (x - x.detach()) if self.gradient_scale else x.detach()
        return torch.addcmul(self.bias.to(x.dtype), x, self.weight.to(x.dtype))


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
