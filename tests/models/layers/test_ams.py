import itertools

import pytest
import torch
from mmcv.cnn import build_plugin_layer
from torch._subclasses import FakeTensorMode

from ams_mm.errors import InputError
from ams_mm.models.layers import AMS, GroupWhitening
from ams_mm.models.layers.ams import ATTENTIONS, STRUCTURES
from ams_mm.ops import inverse_sqrt
from ams_mm.ops.fused.workload import BREAK_EVEN, Workload
from tests.ops import oracle
from tests.ops.oracle import assert_matches_oracle, build_perturbed_module, generate_features, without_compilation  # noqa: F401

pytestmark = pytest.mark.usefixtures("without_compilation")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
VARIANTS = [
    *(dict(structure=structure) for structure in STRUCTURES),
    *(dict(in_attention=first, gw_attention=second) for first, second in itertools.product(ATTENTIONS, repeat=2)),
    dict(gate="plain"),
    dict(solver="five_steps"),
]


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_every_variant_matches_the_oracle_and_uses_every_parameter(options):
    assert_matches_oracle(generate_features(2, 32, 7, 5, dtype=torch.float64), 8, "reference", 1e-8, **options)


@pytest.mark.parametrize("device", DEVICES)
def test_float32_matches_the_oracle(device):
    assert_matches_oracle(generate_features(2, 256, 12, 6), 64, "reference", 1e-4 if device == "cpu" else 2e-2, device)


@pytest.mark.parametrize("groups", [2, 16, 64])
def test_whitened_groups_have_identity_covariance(groups):
    whitened = GroupWhitening(128, groups)(3 * generate_features(2, 128, 16, 8))
    for image in whitened:
        rows = torch.stack([image[group::groups].flatten() for group in range(groups)])
        torch.testing.assert_close(rows.mean(1), torch.zeros(groups), atol=1e-5, rtol=0)
        torch.testing.assert_close(rows.cov(correction=0), torch.eye(groups), atol=1e-4, rtol=0)


def test_grouping_by_remainder_is_the_papers_grouping_of_permuted_channels():
    x = generate_features(1, 24, 6, 5, dtype=torch.float64)
    interleave = torch.arange(24).view(4, 6).T.flatten()
    torch.testing.assert_close(GroupWhitening(24, 4)(x[:, interleave])[0], oracle.whiten_groups(x[0], 4)[interleave])


def assert_finite_step(module, x):
    x.requires_grad_()
    with torch.autocast(x.device.type, x.dtype, enabled=x.dtype != torch.float32):
        output = module(x)
    output.float().sin().mean().backward()
    assert output.dtype == x.dtype
    assert all(tensor.isfinite().all() for tensor in [output, x.grad, *(p.grad for p in module.parameters())])
    return output


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("groups", [2, 4, 8, 16, 32, 64, 128, 256])
def test_finite_in_half_precision_at_the_papers_size(device, dtype, groups):
    x = 30 * generate_features(1, 256, 96, 32, dtype=dtype)
    output = assert_finite_step(AMS(256, groups, "reference").to(device), x.to(device))
    assert 1 < output.float().std() < 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backend", ["reference", "fused"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shift", [None, 0.0, 5.0])
def test_constant_and_two_tone_crops_stay_bounded(device, backend, dtype, shift):
    module = AMS(256, 64, backend) if shift is None else build_perturbed_module(256, 64, backend)
    module.normalise.norm.bias.data += shift or 0
    x = generate_features(3, 256, 1, 1, dtype=dtype).repeat(1, 1, 96, 32)
    x[1] = 0
    x[2, :, 40:] = x[2, :, :1].flip(0)
    assert assert_finite_step(module.to(device), x.to(device)).float().std() < 4


@pytest.mark.parametrize("backend", ["reference", "fused"])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(2, 128, 6, 5), (1, 128, 1, 1), (0, 128, 6, 5)])
def test_output_has_the_memory_format_of_the_input(backend, layout, shape):
    x = generate_features(*shape, dtype=torch.bfloat16).contiguous(memory_format=layout)
    output = AMS(128, backend=backend)(x)
    assert output.shape == x.shape and output.dtype == x.dtype and output.is_contiguous(memory_format=layout)


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_patch_grid_view_keeps_float32_under_autocast(backend):
    grid = torch.randn(2, 51, 384)[:, 1:].unflatten(1, (10, 5)).permute(0, 3, 1, 2)
    module = build_perturbed_module(384, 64, backend)
    with torch.autocast("cpu", torch.bfloat16):
        output = module(grid)
    torch.testing.assert_close(output, module(grid.contiguous()), atol=1e-4, rtol=1e-4)
    assert output.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("device", DEVICES)
def test_whitening_stays_accurate_with_reduced_matmul_precision(device):
    module, x = GroupWhitening(128).to(device), generate_features(2, 128, 16, 8).to(device)
    expected = module(x)
    torch.set_float32_matmul_precision("medium")
    try:
        torch.testing.assert_close(module(x), expected, atol=1e-4, rtol=1e-4)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_spatial_attention_is_visible_to_a_forward_hook():
    module, attention_maps = AMS(64, backend="reference"), []
    module.normalise.spatial_gate.register_forward_hook(lambda _, __, attention: attention_maps.append(attention))
    module(generate_features(2, 64, 9, 4))
    assert attention_maps[0].shape == (2, 1, 9, 4) and 0 < attention_maps[0].min() < attention_maps[0].max() < 1


def test_exports_as_standard_onnx_with_a_dynamic_batch(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    module, path = build_perturbed_module(64, 16, "fused").eval(), tmp_path / "ams.onnx"
    program = torch.onnx.export(
        module, (generate_features(2, 64, 9, 4),), dynamic_shapes=({0: "batch_size"},), verbose=False
    )
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    program.save(path)
    module.backend = "reference"
    for batch_size in (1, 3):
        x = generate_features(batch_size, 64, 9, 4)
        (output,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
        torch.testing.assert_close(torch.from_numpy(output), module(x), atol=1e-4, rtol=1e-4)


def test_auto_follows_the_workload_size():
    module, x = AMS(64), generate_features(2, 64, 2, 2)
    module.set_workload_size(10, training=True)
    module.set_workload_size(10**12, training=False)
    assert not module.fuses(x)
    with torch.no_grad():
        assert module.eval().fuses(x)
    module.set_workload_size(10**12, training=True)
    module.set_workload_size(10, training=False)
    assert module.train().fuses(x)


@pytest.mark.parametrize(
    ("shape", "groups", "thread_count", "training", "expected"),
    [
        ((512, 16, 8), 64, 2, True, True),  # the quick recipe
        ((512, 16, 8), 64, 16, True, False),
        ((512, 16, 8), 64, 2, False, False),
        ((512, 16, 8), 4, 2, True, False),
        ((64, 16, 8), 64, 2, True, False),
    ],
)
def test_auto_compiles_only_if_it_saves_time(monkeypatch, shape, groups, thread_count, training, expected):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    module = AMS(shape[0], groups).train(training)
    module.set_workload_size(64_000, training)
    with torch.set_grad_enabled(training):
        assert module.fuses(generate_features(1, *shape)) == expected


@pytest.mark.parametrize(("is_size_set", "expected"), [(False, [False, False, True]), (True, [False] * 3)])
def test_auto_switches_after_counting_enough_images(monkeypatch, is_size_set, expected):
    module, x = AMS(64), generate_features(3, 64, 2, 2)
    monkeypatch.setitem(BREAK_EVEN, ("cpu", True), 2 * x.numel() / torch.get_num_threads())
    if is_size_set:
        module.set_workload_size(3, training=True)
    choices = []
    for _ in range(3):
        choices.append(module.fuses(x))
        module(x)
    assert choices == expected


@pytest.mark.parametrize("options", [dict(structure="gw_in"), dict(structure="in"), dict(gw_attention="none")])
def test_variants_with_no_fused_operator_use_the_reference(options):
    assert not AMS(192, backend="fused", **options).fuses(generate_features(1, 192, 2, 2))


@pytest.mark.parametrize(
    "parameter", ["channels", "groups", "backend", "structure", "in_attention", "gw_attention", "gate", "solver"]
)
@pytest.mark.parametrize("value", ["other", 0, None])
def test_invalid_option_is_named(parameter, value):
    with pytest.raises(InputError, match=f"{parameter}={value!r}"):
        AMS(**{"channels": 64, parameter: value})


def test_invalid_sizes_are_explained():
    with pytest.raises(InputError, match=r"does not divide 24 channels\. Use one of 1, 2, 3, 4, 6, 8, 12, 24"):
        AMS(24)
    with pytest.raises(InputError, match=r"\[B, 64, H, W\], but got \[2, 50, 64\]"):
        AMS(64)(torch.zeros(2, 50, 64))


@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_two_tone_crop_stays_bounded_with_an_indefinite_covariance(monkeypatch, backend):
    run_newton_schulz = inverse_sqrt.run_newton_schulz

    def solve_indefinite(covariance, eps):
        largest_eigenvalue = torch.linalg.eigvalsh(covariance)[:, -1, None, None]
        return run_newton_schulz(covariance - 1e-4 * largest_eigenvalue * torch.eye(64), eps)

    monkeypatch.setattr(inverse_sqrt, "run_newton_schulz", solve_indefinite)
    x = generate_features(2, 256, 1, 1).repeat(1, 1, 24, 8)
    x[1, :, 10:] = x[1, :, :1].flip(0)
    assert 0.1 < assert_finite_step(build_perturbed_module(256, 64, backend), x).std() < 4


def test_builds_as_an_mmcv_plugin():
    name, module = build_plugin_layer(dict(type="ams_mm.AMS", groups=4), in_channels=32)
    assert name == "ams" and module(generate_features(2, 32, 4, 4)).shape == (2, 32, 4, 4)
    with pytest.raises(InputError, match="channels=64 and in_channels=32 differ"):
        AMS(64, in_channels=32)


def test_expect_sets_the_workload_size():
    module = AMS(64)
    module.expect(10**12, training=True)
    assert module.fuses(generate_features(2, 64, 2, 2))


@pytest.mark.parametrize(
    ("shape", "image_count", "training", "expected"),
    [
        ((128, 256, 96, 32), 3 * 10**6, True, True),
        ((128, 256, 96, 32), 10**6, True, False),
        ((128, 512, 48, 16), 10**9, True, False),
        ((128, 256, 96, 32), 10**9, False, False),
    ],
)
def test_auto_on_a_gpu_compiles_only_for_long_training_on_large_batches(shape, image_count, training, expected):
    workload = Workload()
    workload.set_size(image_count, training)
    with FakeTensorMode():
        assert workload.should_compile(torch.empty(shape, device="cuda"), 64, training) == expected
