"""int8 linear layers, for ONNX export and for a teacher, whose result for a token depends on no other token."""

import torch
from torch import Tensor, nn
from torch.onnx import ops

# Weights have seven bits: without VNNI, the sum of two full-range products can overflow 16 bits.
MAX_WEIGHT, MAX_ACTIVATION, ZERO_POINT = 63, 127, 128


class QuantizedLinear(nn.Module):
    """Has one scale for each output channel, and one for each row of the input. It runs only in an exported graph."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach().T
        self.weight_scales = nn.Buffer(weight.abs().amax(0).clamp(min=1e-12) / MAX_WEIGHT)
        self.weight = nn.Buffer((weight / self.weight_scales).round().to(torch.int8).contiguous())
        self.activation_scale = nn.Buffer(torch.tensor(1 / MAX_ACTIVATION))
        self.zero_point = nn.Buffer(torch.tensor(ZERO_POINT, dtype=torch.uint8))
        self.bias = linear.bias

    def forward(self, rows: Tensor) -> Tensor:
        """(rows, input size) → (rows, output size)"""
        peaks = rows.abs().amax(1, keepdim=True).clamp(min=1e-12)
        scale, zero_point = self.activation_scale, self.zero_point
        quantized = ops.symbolic(
            "QuantizeLinear", (rows / peaks, scale, zero_point), dtype=torch.uint8, shape=rows.shape
        )
        product = ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (quantized, self.weight, scale, self.weight_scales, zero_point),
            dtype=torch.float32,
            shape=(rows.shape[0], self.weight.shape[1]),
            version=1,
        )
        return product * peaks if self.bias is None else product * peaks + self.bias


class EagerQuantizedLinear(QuantizedLinear):
    """The same layer for PyTorch, on oneDNN's x86 kernel."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear)
        self.packed_weight = torch.ops.onednn.qlinear_prepack(self.weight.T.contiguous(), None)

    def forward(self, rows: Tensor) -> Tensor:
        """(rows, input size) → (rows, output size)"""
        scales = (
            torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp(min=1e-12) / MAX_ACTIVATION
        )
        # The conversion truncates, so adding a half rounds.
        quantized = torch.addcmul(rows.new_tensor(ZERO_POINT + 0.5), rows, 1 / scales).to(torch.uint8)
        weight = self.packed_weight, self.weight_scales, torch.zeros(len(self.weight_scales), dtype=torch.long)
        product = torch.ops.onednn.qlinear_pointwise(
            quantized, 1.0, ZERO_POINT, *weight, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return product.mul_(scales) if self.bias is None else torch.addcmul(self.bias, product, scales, out=product)


def quantize_linear_layers(module: nn.Module, layer_class: type[QuantizedLinear] = QuantizedLinear) -> None:
    """Replace each linear layer inside `module` by a `layer_class`."""
    for name, child in list(module.named_modules()):
        if isinstance(child, nn.Linear):
            module.set_submodule(name, layer_class(child))
