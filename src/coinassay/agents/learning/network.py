"""Forward and backward passes, and Adam, run directly on stable-baselines3's parameters.

For networks this small, autograd and per-parameter optimiser loops cost more than the
arithmetic. The tests hold every update built on these equal to stable-baselines3's own.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_relu_backward = torch.ops.aten.threshold_backward.grad_input


def _shaped_like(part: Tensor, flat: Tensor) -> Tensor:
    # Matrix products are up to four times as fast when their result's contiguous side fills
    # whole vector registers, and a layer's width does where its number of inputs may not.
    if part.ndim == 2 and len(part) % 16 == 0:
        return flat.view(part.shape[::-1]).T
    return flat.view_as(part)


class Parameters:
    """Moves parameters into one flat tensor, and optimises that.

    Networks compute with `working` copies in `dtype`. In float32 those are the same memory.
    """

    def __init__(self, parameters: Iterable[Tensor], dtype: torch.dtype, eps: float = 1e-8) -> None:
        parts = list(parameters)
        sizes = [part.numel() for part in parts]
        self.values = parts[0].new_zeros(sum(sizes))
        self.gradient = torch.zeros_like(self.values)
        self._working_values = self.values.to(dtype)
        self._working_gradient = self.gradient.to(dtype)
        self.working: dict[Tensor, Tensor] = {}
        self.working_gradient: dict[Tensor, Tensor] = {}
        flats = self.values, self._working_values, self._working_gradient
        for part, *pieces in zip(parts, *(flat.split(sizes) for flat in flats), strict=True):
            values, working, gradient = (_shaped_like(part, piece) for piece in pieces)
            part.data = values.copy_(part.data)
            self.working[part], self.working_gradient[part] = working, gradient
        self._moments = [torch.zeros_like(self.values)], [torch.zeros_like(self.values)]
        self._steps = [self.values.new_zeros(())]
        self._eps = eps
        self.refresh()

    def refresh(self) -> None:
        """Bring the working copies up to date with the parameters."""
        self._working_values.copy_(self.values)

    def step(self, learning_rate: float, max_norm: float | None = None) -> None:
        """One step of Adam down the working gradient, clipped to `max_norm`."""
        gradient = self.gradient.copy_(self._working_gradient)
        if max_norm and (norm := float(torch.linalg.vector_norm(gradient))) > max_norm:
            gradient.mul_(max_norm / (norm + 1e-6))
        adam(
            [self.values],
            [gradient],
            *self._moments,
            [],
            self._steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=0.0,
            eps=self._eps,
            maximize=False,
        )
        self.refresh()

    def follow(self, leader: "Parameters", tau: float) -> None:
        self.values.lerp_(leader.values, tau)
        self.refresh()


class Network:
    """The linear layers of `modules`: two hidden ones with ReLU, then one or more output heads.

    It takes and returns float32, whatever `parameters` work in. `backward` follows the last call.
    """

    def __init__(self, parameters: Parameters, *modules: nn.Module) -> None:
        self.linears = [m for part in modules for m in part.modules() if isinstance(m, nn.Linear)]
        working, gradient = parameters.working, parameters.working_gradient
        self._parameters = parameters
        self._weights = [working[layer.weight] for layer in self.linears]
        self._layers = [(working[layer.weight].T, working[layer.bias]) for layer in self.linears]
        self._gradients = [(gradient[layer.weight], gradient[layer.bias]) for layer in self.linears]
        self._inputs: list[Tensor] = []
        self.dtype = self._weights[0].dtype

    def silence(self, last_bias: float = 0.0) -> None:
        """Shrink the heads, so that the network starts with outputs near 0 and trades nothing."""
        for head in self.linears[2:]:
            head.weight.data.mul_(0.01)
            head.bias.data.mul_(0.01)
        self.linears[-1].bias.data.add_(last_bias)
        self._parameters.refresh()

    def __call__(self, values: Tensor) -> list[Tensor]:
        """Each head's output."""
        self._inputs = [values.to(self.dtype)]
        for weight, bias in self._layers[:2]:
            self._inputs.append(torch.addmm(bias, self._inputs[-1], weight).relu_())
        hidden = self._inputs[2]
        return [torch.addmm(bias, hidden, weight).float() for weight, bias in self._layers[2:]]

    def backward(self, *slopes: Tensor) -> None:
        """Given the loss's slope at each head's output, store the parameters' gradients."""
        for index, slope in enumerate(self._layer_slopes(slopes)):
            weight_gradient, bias_gradient = self._gradients[index]
            torch.mm(slope.T, self._inputs[min(index, 2)], out=weight_gradient)
            torch.sum(slope, 0, out=bias_gradient)

    def input_slope(self, slope: Tensor, last: int) -> Tensor:
        """The loss's slope at the `last` inputs: for a critic, at the action."""
        return (self._layer_slopes([slope])[0] @ self._weights[0][:, -last:]).float()

    def _layer_slopes(self, at_heads: Iterable[Tensor]) -> list[Tensor]:
        heads = [slope.to(self.dtype) for slope in at_heads]
        second = heads[0] @ self._weights[2]
        for slope, weight in zip(heads[1:], self._weights[3:], strict=True):
            second.addmm_(slope, weight)
        _relu_backward(second, self._inputs[2], 0, grad_input=second)
        first = second @ self._weights[1]
        _relu_backward(first, self._inputs[1], 0, grad_input=first)
        return [first, second, *heads]
