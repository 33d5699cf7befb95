"""Forward and backward passes, and Adam, run directly on stable-baselines3's parameters.

For networks this small, autograd and per-parameter optimiser loops cost more than the
arithmetic. The tests hold every update built on these equal to stable-baselines3's own.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

_relu_backward = torch.ops.aten.threshold_backward.default


def _shaped_like(part: Tensor, flat: Tensor) -> Tensor:
    # Matrix products are up to four times as fast when their result's contiguous side fills
    # whole vector registers, and a layer's width does where its number of inputs may not.
    if part.ndim == 2 and len(part) % 16 == 0:
        return flat.view(part.shape[::-1]).T
    return flat.view_as(part)


class Parameters:
    """Moves parameters and their gradients into one flat tensor each, and optimises that."""

    def __init__(self, parameters: Iterable[Tensor], eps: float = 1e-8) -> None:
        parts = list(parameters)
        sizes = [part.numel() for part in parts]
        self.values = parts[0].new_zeros(sum(sizes))
        self.gradient = torch.zeros_like(self.values)
        for part, values, gradient in zip(
            parts, self.values.split(sizes), self.gradient.split(sizes), strict=True
        ):
            part.data = _shaped_like(part, values).copy_(part.data)
            part.grad = _shaped_like(part, gradient)
        self._moments = [torch.zeros_like(self.values)], [torch.zeros_like(self.values)]
        self._steps = [self.values.new_zeros(())]
        self._eps = eps

    def clip_gradient(self, max_norm: float) -> None:
        norm = float(self.gradient @ self.gradient) ** 0.5
        if norm > max_norm:
            self.gradient.mul_(max_norm / (norm + 1e-6))

    def step(self, learning_rate: float) -> None:
        adam(
            [self.values],
            [self.gradient],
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

    def follow(self, leader: "Parameters", tau: float) -> None:
        self.values.lerp_(leader.values, tau)


class Network:
    """The linear layers of `modules`: two hidden ones with ReLU, then one or more output heads.

    Build it after `Parameters`, whose tensors it shares. `backward` follows the last call.
    Only the hidden layers work in `dtype`: an action's likelihood needs float32.
    """

    def __init__(self, *modules: nn.Module, dtype: torch.dtype) -> None:
        self.linears = [m for part in modules for m in part.modules() if isinstance(m, nn.Linear)]
        self.dtype = dtype
        self._weights = [layer.weight.data for layer in self.linears]
        self._transposed = [weight.T for weight in self._weights]
        self._biases = [layer.bias.data for layer in self.linears]
        self._gradients = [(layer.weight.grad, layer.bias.grad) for layer in self.linears]
        self._inputs: list[Tensor] = []

    def silence(self) -> None:
        """Shrink the heads, so that the network starts with outputs near 0 and trades nothing."""
        for tensor in self._weights[2:] + self._biases[2:]:
            tensor.mul_(0.01)

    def __call__(self, values: Tensor) -> list[Tensor]:
        """Each head's output."""
        cast = self._cast
        self._inputs = [cast(values)]
        for weight, bias in zip(self._transposed[:2], self._biases, strict=False):
            self._inputs.append(torch.addmm(cast(bias), self._inputs[-1], cast(weight)).relu_())
        hidden = self._inputs[2] = self._inputs[2].float()
        heads = zip(self._transposed[2:], self._biases[2:], strict=True)
        return [torch.addmm(bias, hidden, weight) for weight, bias in heads]

    def backward(self, *slopes: Tensor) -> None:
        """Given the loss's slope at each head's output, store the parameters' gradients."""
        first, second = self._hidden_slopes(slopes)
        for index, slope in enumerate((first, second, *slopes)):
            weight_gradient, bias_gradient = self._gradients[index]
            inputs = self._inputs[min(index, 2)]
            if slope.dtype is torch.float32:
                torch.mm(slope.T, inputs, out=weight_gradient)
            else:
                weight_gradient.copy_(slope.T @ inputs)
            torch.sum(slope, 0, dtype=torch.float32, out=bias_gradient)

    def input_slope(self, slope: Tensor, last: int) -> Tensor:
        """The loss's slope at the `last` inputs: for a critic, at the action."""
        first, _ = self._hidden_slopes((slope,))
        return (first @ self._cast(self._weights[0][:, -last:])).float()

    def _hidden_slopes(self, slopes: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        total = slopes[0] @ self._weights[2]
        for slope, weight in zip(slopes[1:], self._weights[3:], strict=True):
            total.addmm_(slope, weight)
        second = self._cast(_relu_backward(total, self._inputs[2], 0))
        return _relu_backward(second @ self._cast(self._weights[1]), self._inputs[1], 0), second

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.dtype is self.dtype else tensor.to(self.dtype)
