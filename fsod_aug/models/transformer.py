"""The layers of a frozen vision transformer, as CLIP and DINOv2 both have them, on fused kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fsod_aug.runtime.kernels import Activation, FrozenLinear


def scaled(layer: nn.Linear, factor: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    """The weights of the layer followed by a factor on each output."""
    return (layer.weight.T * factor).T, layer.bias * factor


class Layer:
    """Attention, then an MLP, each after a norm. `weights` are of qkv, its projection and the MLP's two."""

    def __init__(
        self,
        norms: tuple[nn.LayerNorm, nn.LayerNorm],
        weights: Sequence[tuple[Tensor, Tensor]],
        heads: int,
        activation: Activation,
        dtype: torch.dtype,
    ) -> None:
        self.norms, self.heads, self.activation = [norm.to(dtype) for norm in norms], heads, activation
        self.qkv, self.projection, self.widen, self.narrow = (
            FrozenLinear((weight.to(dtype).contiguous(), bias.to(dtype))) for weight, bias in weights
        )

    def __call__(self, x: Tensor, wanted: slice) -> Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q = q[:, :, wanted]
        if x.is_cpu and x.dtype == torch.bfloat16:  # two plain products take half the fused kernel's time
            mixed = (q * q.shape[3] ** -0.5 @ k.mT).softmax(dim=3) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v)
        x = self.projection(mixed.transpose(1, 2).flatten(2), plus=x[:, wanted])
        return self.narrow(self.widen(self.norms[1](x), self.activation), plus=x)


class Layers(nn.Module):
    """With `first_only`, the last layer computes only the class token."""

    def __init__(self, layers: Sequence[Layer], first_only: bool) -> None:
        super().__init__()
        self.layers, self.wanted = layers, slice(1 if first_only else None)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            x = layer(x, slice(None))
        return self.layers[-1](x, self.wanted)
