"""(S + eps I)^(-1/2) of batches of covariance matrices, computed with matrix products only."""

import math
from typing import Any

import torch
from torch import Tensor

from ams_mm.ops.tracing import is_eager

# Rounding can make an eigenvalue of a singular covariance negative, and the iteration then diverges.
# The ridge is therefore at least this fraction of the Frobenius norm.
MIN_RIDGE = {torch.float32: 4e-6, torch.float64: 1e-13}
# The ridge, relative to the norm, for a matrix with an eigenvalue below -MIN_RIDGE. cuBLAS's sums reach -2e-5.
FALLBACK_RIDGE = 2e-3
# The largest accepted root-mean-square eigenvalue of a result, times sqrt(ridge). A converged one has at most 1.5.
MAX_GAIN = 2.0

Schedule = tuple[tuple[float, float], ...]


def _build_schedule(lower_bound: float, tolerance: float) -> Schedule:
    """Return pairs (a, b) whose maps x -> a x - b x^3, composed, take [lower_bound, 1] to 1 within ``tolerance``.

    Each is the Newton-Schulz step on a scaled x, with the scale that maximizes the next lower bound (Chen and Chow).
    The scale is capped, because x = 1 would otherwise map close to zero and lose precision.
    """
    steps = []
    while 1 - lower_bound > tolerance:
        scale = min(math.sqrt(3 / (1 + lower_bound + lower_bound * lower_bound)), 1.69)
        a, b = 1.5 * scale, 0.5 * scale**3
        steps.append((a, b))
        lower_bound = min(a * lower_bound - b * lower_bound**3, a - b)
    return tuple(steps)


SCHEDULES = {dtype: _build_schedule(math.sqrt(ridge), 8 * torch.finfo(dtype).eps) for dtype, ridge in MIN_RIDGE.items()}
FALLBACK_SCHEDULE = _build_schedule(math.sqrt(FALLBACK_RIDGE), 1e-2)


def _build_identity(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def _compute_norm(matrices: Tensor) -> Tensor:
    return matrices.square().sum((1, 2), keepdim=True).sqrt()


def _iterate_coupled(covariance: Tensor, norm: Tensor, ridge: Tensor, schedule: Schedule) -> Tensor:
    """Return (covariance + ridge I)^(-1/2). It diverges if an eigenvalue of ``covariance`` is below ``-ridge``."""
    identity = _build_identity(covariance)
    scale = norm + ridge
    root = (covariance + ridge * identity) / scale
    (a, b), *steps = schedule
    inverse_root = step = a * identity - b * root
    for a, b in steps:
        root = torch.bmm(root, step)
        step = torch.baddbmm(identity, inverse_root, root, beta=a, alpha=-b)
        inverse_root = torch.bmm(step, inverse_root)
    return inverse_root * scale.rsqrt()


def _is_bounded(whitener: Tensor, ridge: Tensor) -> Tensor:
    """Return a [B, 1, 1] mask of the matrices whose gain is within ``MAX_GAIN``. It is false for NaN."""
    return _compute_norm(whitener * ridge.sqrt()) <= MAX_GAIN * whitener.shape[-1] ** 0.5


def run_newton_schulz(covariance: Tensor, eps: float) -> Tensor:
    """Compute (covariance + eps I)^(-1/2) with a fixed number of coupled Newton-Schulz steps.

    Eigenvalues below ``MIN_RIDGE`` times the norm are rounding noise, and their gain is limited. A matrix on which
    the iteration diverges is solved with ``FALLBACK_RIDGE``, and only scaled if that diverges too.

    Args:
        covariance: Symmetric matrices [B, g, g], float32 or float64.
        eps: The value added to the diagonal.

    Returns:
        The whitening matrices [B, g, g], which are bounded for every finite input.
    """
    # Here and below, the order of the operations keeps an export that runs in float16 from overflowing.
    magnitude = covariance.abs().amax((1, 2), keepdim=True).clamp_min(1)
    norm = _compute_norm(covariance / magnitude) * magnitude
    ridge = (norm * MIN_RIDGE[covariance.dtype]).clamp_min(eps)
    whitener = _iterate_coupled(covariance, norm, ridge, SCHEDULES[covariance.dtype])
    # A first-order Taylor term compensates for the part of the ridge that exceeds eps.
    whitener = torch.baddbmm(whitener, whitener, torch.bmm((ridge - eps) / 2 * whitener, whitener))
    is_bounded = _is_bounded(whitener, ridge)
    # Reading the mask would synchronize a GPU, and a recorded graph needs both branches.
    if covariance.is_cpu and is_eager() and is_bounded.all():
        return whitener
    ridge = (norm * FALLBACK_RIDGE).clamp_min(eps)
    fallback = _iterate_coupled(covariance, norm, ridge, FALLBACK_SCHEDULE)
    scaled_identity = _build_identity(covariance) * (norm + ridge).rsqrt()
    return torch.where(is_bounded, whitener, torch.where(_is_bounded(fallback, ridge), fallback, scaled_identity))


def backpropagate_newton_schulz(whitener: Tensor, whitener_grad: Tensor) -> Tensor:
    """Compute the gradient of a covariance from that of its inverse square root.

    The gradient is W X W, where W X + X W = -W G W is solved by the matrix sign iteration. It needs no iterate of the
    forward pass, and does not divide by differences of eigenvalues.

    Args:
        whitener: The inverse square roots W, [B, g, g].
        whitener_grad: Their gradient G, [B, g, g].

    Returns:
        The symmetric gradient of the covariance, [B, g, g].
    """
    identity = _build_identity(whitener)
    norm = _compute_norm(torch.bmm(whitener, whitener)).sqrt()
    sign = whitener / norm
    solution = sign @ (whitener_grad + whitener_grad.mT) @ whitener / -4
    steps = SCHEDULES[whitener.dtype]
    for step_number, (a, b) in enumerate(steps, 1):
        product = torch.bmm(sign, solution)
        half = solution.baddbmm_(sign, product.sub(product.mT, alpha=0.5), beta=a / 2, alpha=-b)
        solution = half + half.mT
        if step_number < len(steps):
            sign = torch.bmm(sign, torch.baddbmm(identity, sign, sign, beta=a, alpha=-b))
    return whitener @ solution @ whitener


class _ExactSolver(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, covariance: Tensor, eps: float) -> Tensor:
        whitener = run_newton_schulz(covariance, eps)
        ctx.save_for_backward(whitener)
        return whitener

    @staticmethod
    def backward(ctx: Any, whitener_grad: Tensor) -> tuple[Tensor, None]:
        with torch.autocast(whitener_grad.device.type, enabled=False):
            return backpropagate_newton_schulz(ctx.saved_tensors[0], whitener_grad), None


def solve_exact(covariance: Tensor, eps: float) -> Tensor:
    """Apply :func:`run_newton_schulz` with :func:`backpropagate_newton_schulz` as its gradient."""
    return _ExactSolver.apply(covariance, eps)


def _compute_five_iterates(covariance: Tensor, eps: float) -> tuple[list[Tensor], Tensor, Tensor]:
    identity = _build_identity(covariance)
    regularized = covariance + eps * identity
    trace = (regularized * identity).sum((1, 2), keepdim=True)
    normalized = regularized / trace
    iterates = [identity.expand_as(normalized)]
    for _ in range(5):
        iterate = iterates[-1]
        iterates.append(1.5 * iterate - 0.5 * iterate @ iterate @ iterate @ normalized)
    return iterates, normalized, trace


def solve_five_steps(covariance: Tensor, eps: float) -> Tensor:
    """Approximate (covariance + eps I)^(-1/2) with the five uncoupled Newton steps of Huang et al.

    Args:
        covariance: Symmetric matrices [B, g, g].
        eps: The value added to the diagonal.

    Returns:
        Matrices [B, g, g] that whiten the directions with large eigenvalues, and the others only partially.
    """
    iterates, _, trace = _compute_five_iterates(covariance, eps)
    return iterates[-1] * trace.rsqrt()


def backpropagate_five_steps(covariance: Tensor, eps: float, whitener_grad: Tensor) -> Tensor:
    """Compute the gradient of :func:`solve_five_steps` without autograd.

    Args:
        covariance: The input of the forward pass, [B, g, g].
        eps: The value added to the diagonal.
        whitener_grad: The gradient of the result, [B, g, g].

    Returns:
        The symmetric gradient of ``covariance``, [B, g, g].
    """
    (*iterates, last_iterate), normalized, trace = _compute_five_iterates(covariance, eps)
    grad = whitener_grad * trace.rsqrt()
    trace_grad = -0.5 * (grad * last_iterate).sum((1, 2), keepdim=True)
    normalized_grad = torch.zeros_like(normalized)
    for iterate in reversed(iterates):
        square, cube_grad = iterate @ iterate, grad @ normalized
        normalized_grad = normalized_grad - 0.5 * square @ iterate @ grad
        grad = 1.5 * grad - 0.5 * (cube_grad @ square + iterate @ cube_grad @ iterate + square @ cube_grad)
    trace_grad = trace_grad - (normalized_grad * normalized).sum((1, 2), keepdim=True)
    return ((normalized_grad + normalized_grad.mT) / 2 + trace_grad * _build_identity(normalized)) / trace


SOLVERS = {"exact": solve_exact, "five_steps": solve_five_steps}
