"""What this machine computes fastest."""

import torch
from torch import Tensor, nn

# Below this width of encoder, casting costs more than bf16 saves.
_BF16_FROM_WIDTH = 256


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is done in hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    abilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(abilities.get("avx512_bf16") or abilities.get("amx_bf16"))


def bf16_pays(device: torch.device, width: int) -> bool:
    return width >= _BF16_FROM_WIDTH and has_bf16(device)


def mixed_precision(device: torch.device, enabled: bool) -> torch.autocast:
    """Products in bf16. Sums and norms stay in fp32, which keeps rounding from piling up over the layers."""
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


class PackedLinear(nn.Module):
    """A linear layer whose weights lie in oneDNN's own layout, which saves reordering them for each note."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), 256)
        self.bias = layer.bias
        self._dtype = layer.weight.dtype

    def forward(self, states: Tensor) -> Tensor:
        states = states.to(self._dtype)
        output: Tensor = torch.ops.mkldnn._linear_pointwise(states, self._weight, self.bias, "none", [], "")
        return output


def pack_linear_layers(module: nn.Module) -> None:
    """For scoring on an x86 CPU. These are the operators that torch.compile emits when it freezes a model."""
    has_onednn = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    if not (has_onednn and torch.cpu.get_capabilities().get("avx2")):
        return
    for name, child in module.named_children():
        if type(child) is nn.Linear:
            setattr(module, name, PackedLinear(child))
        else:
            pack_linear_layers(child)
