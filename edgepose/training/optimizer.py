"""Muon for hidden kernels and Adam for the rest, with decoupled weight decay and the schedule built in."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

import keras
from keras import ops

from edgepose.networks.blocks import Tensor

WARMUP_FRACTION = 0.03  # of a run: the learning rate rises linearly from zero
DECAY_FRACTION = 0.7  # of a run: the learning rate falls linearly to zero
MOMENTUM, SECOND_MOMENTUM = 0.9, 0.99
ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to Adam's typical RMS, so that one learning rate suits both
MIN_MATRIX_SIDE = 8
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. (2024)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Approximately orthogonalizes matrices by Newton-Schulz iteration.

    Args:
        matrices: (N, rows, columns).

    Returns:
        Matrices with the same singular vectors, and singular values near 1.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return ops.swapaxes(orthogonalize(ops.swapaxes(matrices, 1, 2)), 1, 2)
    a, b, c = _NEWTON_SCHULZ
    x = matrices / (ops.sqrt(ops.sum(ops.square(matrices), (1, 2), keepdims=True)) + 1e-12)
    for _ in range(5):
        gram = ops.matmul(x, ops.swapaxes(x, 1, 2))
        x = a * x + ops.matmul(b * gram + c * ops.matmul(gram, gram), x)
    return x


class Muon(keras.optimizers.Optimizer):
    """Muon for the matrices in `hidden`, and AdamW for all other variables.

    Keras's Muon handles only 2D kernels, one at a time, and its schedule cannot follow a time budget. Here the run's
    progress in 0..1 is `progress_line[0] + progress_line[1] * iterations`. That is a variable, so the loop can
    change it without recompiling.
    """

    def __init__(self, learning_rate: float, weight_decay: float, hidden: Collection[keras.Variable] = ()) -> None:
        super().__init__(learning_rate=learning_rate, name="muon")
        self.decay_rate = weight_decay
        self._hidden = frozenset(map(id, hidden))

    def build(self, variables: Sequence[keras.Variable]) -> None:
        """Groups the variables by shape, because one update per variable would dominate the compile time."""
        super().build(variables)
        self.progress_line = self.add_variable((2,), name="line")
        groups: dict[tuple[int, ...], list[int]] = {(): []}
        for index, variable in enumerate(variables):
            matrix_shape = math.prod(variable.shape[:-1]), variable.shape[-1]
            is_matrix = id(variable) in self._hidden and min(matrix_shape) >= MIN_MATRIX_SIDE
            groups.setdefault(matrix_shape if is_matrix else (), []).append(index)
        self._groups = tuple(groups.items())
        group_sizes = [sum(math.prod(variables[index].shape) for index in members) for members in groups.values()]
        self.momenta = [self.add_variable((size,), name="momentum") for size in group_sizes]
        self.second_moment = self.add_variable((group_sizes[0],), name="square")

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        """Applies one update from `grads`."""
        variables = trainable_variables or self._trainable_variables
        step_count = ops.cast(self.iterations, "float32") + 1
        progress = self.progress_line[0] + self.progress_line[1] * step_count
        schedule_factor = ops.clip(
            ops.minimum(progress / WARMUP_FRACTION, (1 - progress + self.progress_line[1]) / DECAY_FRACTION), 0.0, 1.0
        )
        rate = self.learning_rate * schedule_factor
        decay_factor = 1 - rate * self.decay_rate
        for (matrix_shape, members), stored_momentum in zip(self._groups, self.momenta, strict=True):
            gradient = ops.concatenate([ops.reshape(grads[index], (-1,)) for index in members])
            momentum = MOMENTUM * stored_momentum + (1 - MOMENTUM) * gradient
            stored_momentum.assign(momentum)
            updates = (
                _compute_muon_update(gradient, momentum, matrix_shape)
                if matrix_shape
                else self._compute_adam_update(gradient, momentum, step_count)
            )
            edges = list(accumulate(math.prod(variables[index].shape) for index in members))
            for index, update in zip(members, ops.split(rate * updates, edges)[:-1], strict=True):
                variable = variables[index]
                if len(variable.shape) > 1:
                    variable.assign(variable * decay_factor - ops.reshape(update, variable.shape))
                else:
                    variable.assign_sub(update)
        self.iterations.assign_add(1)

    def _compute_adam_update(self, gradient: Tensor, momentum: Tensor, step_count: Tensor) -> Tensor:
        second_moment = SECOND_MOMENTUM * self.second_moment + (1 - SECOND_MOMENTUM) * ops.square(gradient)
        self.second_moment.assign(second_moment)
        deviation = ops.sqrt(second_moment / (1 - ops.power(SECOND_MOMENTUM, step_count))) + 1e-8
        return momentum / (1 - ops.power(MOMENTUM, step_count)) / deviation


def _compute_muon_update(gradient: Tensor, momentum: Tensor, matrix_shape: tuple[int, ...]) -> Tensor:
    nesterov_momentum = ops.reshape(MOMENTUM * momentum + (1 - MOMENTUM) * gradient, (-1, *matrix_shape))
    return ops.reshape(orthogonalize(nesterov_momentum), (-1,)) * (ADAM_UPDATE_RMS * max(matrix_shape) ** 0.5)
