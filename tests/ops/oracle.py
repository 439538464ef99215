"""AMS in float64, one image at a time, directly from the equations of docs/method.md."""

import warnings

import pytest
import torch
import torch.nn.functional as F

from ams_mm.models.layers import AMS
from ams_mm.ops.fused import compilation

EPS = 1e-5


def compute_inverse_sqrt(matrix):
    """Denman and Beavers' iteration: unlike eigh, it is differentiable at equal eigenvalues."""
    root, inverse = matrix, torch.eye(len(matrix), dtype=matrix.dtype)
    for _ in range(24):
        root, inverse = (root + inverse.inverse()) / 2, (inverse + root.inverse()) / 2
    return inverse


def run_five_steps(matrix):
    iterate = torch.eye(len(matrix), dtype=matrix.dtype)
    for _ in range(5):
        iterate = (3 * iterate - iterate.matrix_power(3) @ matrix / matrix.trace()) / 2
    return iterate / matrix.trace().sqrt()


def select_first_max(x, dim):
    """The maximum, with its gradient at the first index that is within float64's rounding of it."""
    is_max = x >= x.amax(dim, keepdim=True) - 1e-11
    return (x * (is_max & (is_max.cumsum(dim) == 1))).sum(dim)


def whiten_groups(x, groups, solver=compute_inverse_sqrt):
    """The paper's grouping, of adjacent channels."""
    rows = x.reshape(groups, -1)
    rows = rows - rows.mean(1, keepdim=True)
    return (solver(rows @ rows.T / rows.shape[1] + EPS * torch.eye(groups, dtype=x.dtype)) @ rows).view_as(x)


def _apply_to_image(x, weights, groups, structure="in_gw", gate="residual", solver="exact", **_):
    def apply_affine_and_gates(name, x):
        x = x * weights[f"{name}.norm.weight"][:, None, None] + weights[f"{name}.norm.bias"][:, None, None]
        if f"{name}.channel_gate.squeeze.weight" in weights:
            squeeze, expand = (weights[f"{name}.channel_gate.{part}.weight"] for part in ("squeeze", "expand"))
            logit = sum(
                expand @ (squeeze @ pool).relu() for pool in (x.mean((1, 2)), select_first_max(x.flatten(1), 1))
            )
            x = x * logit.sigmoid()[:, None, None] + (x if gate == "residual" else 0)
        if f"{name}.spatial_gate.conv.weight" in weights:
            pools = torch.stack([x.mean(0), select_first_max(x, 0)])
            logit = F.conv2d(pools, weights[f"{name}.spatial_gate.conv.weight"], padding=3)
            x = x * logit.sigmoid() + (x if gate == "residual" else 0)
        return x

    def apply_in(x):
        centered = x - x.mean((1, 2), keepdim=True)
        return apply_affine_and_gates(
            "normalise", centered / (centered.square().mean((1, 2), keepdim=True) + EPS).sqrt()
        )

    def apply_gw(x):
        order = torch.argsort(torch.arange(len(x)) % groups, stable=True)
        whitened = whiten_groups(x[order], groups, compute_inverse_sqrt if solver == "exact" else run_five_steps)
        return apply_affine_and_gates("whiten", whitened[order.argsort()])

    return {
        "in_gw": lambda: apply_gw(apply_in(x)),
        "gw_in": lambda: apply_in(apply_gw(x)),
        "in+gw": lambda: apply_in(x) + apply_gw(x),
        "in+in_gw": lambda: apply_in(x) + apply_gw(apply_in(x)),
        "gw+gw_in": lambda: apply_gw(x) + apply_in(apply_gw(x)),
        "in": lambda: apply_in(x),
        "gw": lambda: apply_gw(x),
        "none": lambda: x * 1,
    }[structure]()


@pytest.fixture
def without_compilation(monkeypatch):
    """Run the fused operator's passes as plain PyTorch."""
    monkeypatch.setattr(compilation, "MAX_SPECIALIZATIONS", 0)
    monkeypatch.setattr("ams_mm.ops.fused.is_available", lambda _: True)  # no compiler is needed
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "AMS reached")
        yield


def run_step(module, x):
    """The output and every gradient."""
    x = x.detach().requires_grad_()
    output = module(x)
    return [output, *torch.autograd.grad(output.float().sin().sum(), [x, *module.parameters()])]


def build_perturbed_module(channels, groups, backend, **options):
    """A module whose parameters differ from their initial values, with some negative scales."""
    torch.manual_seed(0)
    module = AMS(channels, groups, backend, **options)
    for name, parameter in module.named_parameters():
        parameter.data += 0.2 * torch.randn_like(parameter) * (0.2 if "gate" in name else 1)
        if name.endswith("norm.weight"):
            parameter.data[::5] *= -1
    return module


def generate_features(*shape, dtype=torch.float32):
    """Correlated, rectified channels, like the output of a backbone."""
    generator = torch.Generator().manual_seed(1)
    shared = torch.randn(shape[0], 1, *shape[2:], generator=generator)
    return (torch.randn(shape, generator=generator) + 0.5 * shared + 0.5).relu().to(dtype)


def create_ties(module, x):
    """Make most of the 128 channels, and four rows, of `x` and its normalized maps duplicates of others, in place."""
    for tensor in [*(parameter.data[None] for parameter in module.normalise.norm.parameters()), x]:
        tensor[:, 64:96], tensor[:, 97:] = tensor[:, :32], tensor[:, 32:63]
    x[:, :, -4:] = x[:, :, :4]
    module.normalise.spatial_gate.conv.weight.data[:, :, [0, 1, 2, 4, 5, 6]] = 0  # equal rows then have equal gates


def assert_matches_oracle(x, groups, backend, tolerance, device="cpu", has_ties=False, **options):
    """The output and every gradient are within the relative `tolerance` of the oracle's, in the Frobenius norm."""
    module = build_perturbed_module(x.shape[1], groups, backend, **options).to(
        torch.promote_types(x.dtype, torch.float32)
    )
    if has_ties:
        create_ties(module, x)
    weights = {name: value.detach().double().requires_grad_() for name, value in module.named_parameters()}
    grad = (torch.randn(x.shape) / 16).to(x.dtype)
    x_double = x.double().detach().requires_grad_()
    output = torch.stack([_apply_to_image(image, weights, groups, **options) for image in x_double])
    expected = [output, *torch.autograd.grad(output, [x_double, *weights.values()], grad.double())]

    module, x = module.to(device), x.detach().to(device).requires_grad_()
    assert module.fuses(x) == (backend == "fused")
    output = module(x)
    actual = [output, *torch.autograd.grad(output, [x, *module.parameters()], grad.to(device))]
    for name, actual_tensor, expected_tensor in zip(["output", "input", *weights], actual, expected, strict=True):
        error = ((actual_tensor.cpu() - expected_tensor).norm() / expected_tensor.norm().clamp_min(1e-3)).item()
        assert error <= tolerance, f"{name}: {error:.1e}"
