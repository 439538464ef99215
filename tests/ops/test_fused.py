"""The fused operator without compilation. test_compilation.py runs it compiled."""

import copy

import pytest
import torch

from ams_mm.models.layers import AMS
from tests.ops.oracle import (
    assert_matches_oracle,
    build_perturbed_module,
    generate_features,
    run_step,
    without_compilation,  # noqa: F401
)

pytestmark = pytest.mark.usefixtures("without_compilation")

SHAPES = [(1, 64, 13, 7), (3, 192, 9, 7), (2, 384, 10, 5), (2, 128, 1, 70), (1, 128, 33, 17)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("options", [{}, dict(gate="plain", solver="five_steps")])
def test_matches_the_oracle(shape, options):
    assert_matches_oracle(generate_features(*shape, dtype=torch.float64), 64, "fused", 1e-9, **options)


@pytest.mark.parametrize("groups", [1, 3, 16])
def test_any_group_count(groups):
    assert_matches_oracle(generate_features(2, 48, 9, 7, dtype=torch.float64), groups, "fused", 1e-9)


def test_fewer_samples_than_groups():
    assert_matches_oracle(generate_features(1, 64, 5, 3, dtype=torch.float64), 64, "fused", 1e-5)


@pytest.mark.parametrize(
    ("dtype", "groups", "tolerance"),
    [(torch.float32, 64, 1e-4), (torch.bfloat16, 64, 0.1), (torch.float16, 2, 1e-2), (torch.bfloat16, 256, 0.1)],
)
def test_matches_the_oracle_in_lower_precision(dtype, groups, tolerance):
    assert_matches_oracle(generate_features(2, 768, 23, 11, dtype=dtype), groups, "fused", tolerance)


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_constant_crop_with_tied_positions(backend):
    x = torch.arange(128.0, dtype=torch.float64).view(1, 128, 1, 1).repeat(1, 1, 12, 10)
    assert_matches_oracle(x, 64, backend, 1e-4)


@pytest.mark.parametrize(("rank", "tolerance"), [(1, 0.25), (8, 0.1), (64, 0.1)])
def test_bfloat16_whitens_maps_of_any_rank(rank, tolerance):
    # At rank 1 the whitener's diagonal is about 94, and rounding it to bfloat16 changes the deviation by up to 22%.
    torch.manual_seed(0)
    x = torch.einsum("cr,brhw->bchw", torch.randn(64, rank), torch.randn(3, rank, 32, 16)).bfloat16()
    x[1] = generate_features(1, 64, 32, 16)[0]
    module = AMS(64, backend="fused")
    actual = module(x).float()
    module.backend = "reference"
    torch.testing.assert_close(actual.std((1, 2, 3)), module(x).float().std((1, 2, 3)), atol=0, rtol=tolerance)


def test_first_of_tied_channels_receives_the_gradient():
    x = generate_features(2, 64, 9, 8, dtype=torch.float64).repeat(1, 3, 1, 1).requires_grad_()
    module = build_perturbed_module(192, 64, "fused").double()
    for parameter in module.normalise.norm.parameters():
        parameter.data = parameter.data[:64].repeat(3)
    grads = {}
    for module.backend in ("reference", "fused"):
        grads[module.backend] = torch.autograd.grad(module(x).sin().sum(), [x, *module.parameters()])
    torch.testing.assert_close(grads["fused"], grads["reference"])


def test_saves_little_more_than_its_input():
    x = generate_features(2, 1024, 24, 8, dtype=torch.bfloat16).contiguous(memory_format=torch.channels_last)
    module, sizes = build_perturbed_module(1024, 64, "fused"), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.nbytes), lambda _: None):
        module(x)
    assert x.nbytes < sum(sizes) - sum(p.nbytes for p in module.parameters()) < 1.3 * x.nbytes


def test_accumulated_and_scaled_gradients_equal_one_batch():
    module, x = build_perturbed_module(128, 64, "fused").double(), generate_features(4, 128, 8, 6, dtype=torch.float64)
    expected = run_step(module, x)[2:]
    module_copy = copy.deepcopy(module)
    for half in x.chunk(2):
        (module_copy(half).float().sin().sum() * 1024).backward()
    torch.testing.assert_close([p.grad / 1024 for p in module_copy.parameters()], expected)
    assert all(p.grad is None for p in module.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_overflow_reaches_the_loss_scaler(dtype):
    module, x = build_perturbed_module(128, 64, "fused"), generate_features(2, 128, 8, 6, dtype=dtype).requires_grad_()
    grad = torch.ones_like(x)
    grad[0, 3, 2, 1] = torch.inf
    module(x).backward(grad)
    assert not module.whiten.norm.bias.grad.isfinite().all()
    assert not x.grad[0].isfinite().all() and x.grad[1].isfinite().all()


@pytest.mark.cuda
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-3), (torch.float16, 4e-2)])
@pytest.mark.parametrize("options", [{}, dict(gate="plain", solver="five_steps")])
def test_matches_the_oracle_on_a_gpu(dtype, tolerance, options):
    assert_matches_oracle(generate_features(3, 384, 11, 7, dtype=dtype), 64, "fused", tolerance, "cuda", **options)
