"""Linear layers for inference in bfloat16 on a CPU, through the oneDNN kernels that `torch.compile` would pick."""

from typing import TypeGuard

import torch
from torch import nn
from transformers.activations import ACT2FN

from ..modeling.heads import linear_layer
from ..pipelines.members import cpu_computes_in_bfloat16

USUAL_ROWS = 256  # a hint for the layout; any number works
# Each kind of MLP by its children: the layer whose output is activated, the activation, and the rest.
MLPS = [
    ("fc1", "activation_fn", "fc2"),
    ("fc1", "activation", "fc2"),
    ("lin1", "act", "lin2"),
    ("gate_proj", "act_fn", "up_proj", "down_proj"),
]
ACTIVATIONS = {
    type(ACT2FN["gelu"]): ("gelu", "none"),
    type(ACT2FN["gelu_pytorch_tanh"]): ("gelu", "tanh"),
    type(ACT2FN["silu"]): ("swish", ""),
}


class PackedLinear(nn.Module):
    """Applies its activation in the same kernel, and keeps its weight in the layout that the kernel reads."""

    def __init__(self, linear: nn.Linear, activation: tuple[str, str] = ("none", "")) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), USUAL_ROWS)
        self.bias = linear.bias
        self.activation = activation

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        name, variant = self.activation
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, name, [], variant)

    def _save_to_state_dict(self, *_: object) -> None:
        raise RuntimeError("A model with packed layers is for inference alone; load it again to save or train it.")


def torch_can_pack() -> bool:
    """The operators are private to torch, so a release may drop them or change their arguments."""
    with torch.device("cpu"):
        layer = linear_layer(torch.eye(8, dtype=torch.bfloat16))
        try:
            return torch.equal(PackedLinear(layer)(layer.weight), layer.weight)
        except AttributeError, RuntimeError, TypeError:
            return False


def _is_packable(layer: nn.Module) -> TypeGuard[nn.Linear]:
    return type(layer) is nn.Linear and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.bfloat16)


def pack_linear_layers(part: nn.Module) -> None:
    """Every plain linear layer inside `part`, if it is in bfloat16 on a CPU that computes in it."""
    if not (cpu_computes_in_bfloat16() and any(map(_is_packable, part.modules())) and torch_can_pack()):
        return
    for parent in list(part.modules()):
        _pack_with_activation(parent)
        for name, child in list(parent.named_children()):
            if _is_packable(child):
                setattr(parent, name, PackedLinear(child))
    _copy_other_weights(part)


def _pack_with_activation(parent: nn.Module) -> None:
    """If `parent` is one of `MLPS`, its first layer takes over the activation."""
    children = dict(parent.named_children())
    for names in MLPS:
        if set(names) != children.keys():
            continue
        layer_name, activation_name, *_ = names
        layer = children[layer_name]
        activation = ACTIVATIONS.get(type(children[activation_name]))
        if activation and _is_packable(layer):
            setattr(parent, activation_name, nn.Identity())
            setattr(parent, layer_name, PackedLinear(layer, activation))


def _copy_other_weights(part: nn.Module) -> None:
    """They would keep the whole checkpoint mapped into memory, beside the packed copy."""
    for weight in part.requires_grad_(False).parameters():
        if type(weight) is nn.Parameter:
            # A tower's first convolution gets its channels last, for the reason that `tower_features` gives.
            reads_pixels = weight.ndim == 4 and weight.shape[1] == 3
            layout = torch.channels_last if reads_pixels else torch.preserve_format
            weight.data = weight.data.clone(memory_format=layout)
