"""The fused operator, compiled. The tests share one map size to limit the compile time."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from torch import nn

from ams_mm.ops.fused import availability, compilation
from tests.ops.oracle import assert_matches_oracle, build_perturbed_module, generate_features, run_step

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
HAS_COMPILER = torch.cuda.is_available() or shutil.which(os.environ.get("CXX", "g++"))
pytestmark = [
    pytest.mark.filterwarnings("error:AMS reached"),
    pytest.mark.skipif(not HAS_COMPILER, reason="needs a C++ compiler"),
]


def generate_maps(batch_size):
    return generate_features(batch_size, 128, 16, 6, dtype=torch.bfloat16)


def build_fused_module(device="cpu"):
    return build_perturbed_module(128, 64, "fused").to(device)


@pytest.mark.parametrize("device", DEVICES)
def test_matches_the_oracle(device):
    assert_matches_oracle(generate_maps(3), 64, "fused", 0.1, device)


def test_float32_matches_the_oracle_with_tied_maxima():
    assert_matches_oracle(generate_maps(3).float(), 64, "fused", 1e-3, has_ties=True)


@pytest.mark.parametrize("device", DEVICES)
def test_one_compilation_covers_every_batch_layout_and_mode(device):
    module, x = build_fused_module(device), generate_maps(70).to(device)
    expected = run_step(module, x[:3])[0][:1]
    with torch.compiler.set_stance("fail_on_recompile"):
        outputs = [run_step(module, x[:batch_size])[0] for batch_size in (1, 2, 64, 70)]
        outputs.append(run_step(build_fused_module(device), x.contiguous(memory_format=torch.channels_last)[:5])[0])
        with torch.no_grad(), torch.autocast(device, torch.bfloat16):
            outputs.append(module.eval().requires_grad_(False)(x))
    for output in outputs:
        torch.testing.assert_close(output[:1], expected, atol=0.05, rtol=0.05)


@pytest.mark.parametrize("device", DEVICES)
def test_results_are_deterministic(device):
    module, x = build_fused_module(device), generate_maps(5).to(device)
    torch.testing.assert_close(run_step(module, x), run_step(module, x), rtol=0, atol=0)


@pytest.mark.cuda
def test_gpu_step_does_not_synchronize():
    module, x = build_fused_module("cuda"), generate_maps(3).cuda()
    run_step(module, x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        outputs = [run_step(module, x)[0] for module.backend in ("fused", "reference")]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*outputs, atol=0.2, rtol=0.1)


def test_under_distributed_data_parallel(tmp_path):
    module, x = build_fused_module(), generate_maps(3)
    expected = run_step(module, x)[2:]
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        wrapped = nn.parallel.DistributedDataParallel(module)
        for _ in range(2):
            wrapped.zero_grad()
            wrapped(x).float().sin().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    torch.testing.assert_close([p.grad for p in module.parameters()], expected)


@pytest.mark.parametrize("backend", ["fused", "auto"])
def test_inside_an_outer_torch_compile(backend):
    model, x = (
        nn.Sequential(nn.Tanh(), build_perturbed_module(128, 64, backend), nn.ReLU(inplace=True)),
        generate_maps(3),
    )
    model[1].set_workload_size(10**9, training=True)
    torch.testing.assert_close(run_step(torch.compile(model, backend="aot_eager"), x), run_step(model, x))


def test_sizes_beyond_the_limit_run_uncompiled_with_a_warning(monkeypatch):
    monkeypatch.setattr(compilation, "MAX_SPECIALIZATIONS", 0)
    with torch.compiler.set_stance("fail_on_recompile"), pytest.warns(UserWarning, match="Use fewer sizes"):
        assert compilation.compile_pass(lambda x: 2 * x)(torch.ones(2, 3)).sum() == 12


@pytest.mark.parametrize("user_directory", [None, "user"])
def test_compile_cache_is_persistent_unless_the_user_chose_one(monkeypatch, tmp_path, user_directory):
    environment = {"AMS_CACHE": str(tmp_path)}
    if user_directory:
        environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / user_directory)
    monkeypatch.setattr(os, "environ", environment)
    availability._configure_cache()
    expected = tmp_path / (user_directory or "torchinductor")
    assert environment["TORCHINDUCTOR_CACHE_DIR"] == str(expected) and expected.is_dir()


def test_reference_is_used_without_a_compiler(monkeypatch):
    script = """
import pytest, torch
from ams_mm.models.layers import AMS
module, x = AMS(64, backend="fused"), torch.randn(2, 64, 9, 8)
with pytest.warns(UserWarning, match="uncompiled code is used"):
    output = module(x)
module.backend = "reference"
assert torch.equal(output, module(x))
"""
    monkeypatch.setenv("CXX", "/no/such/compiler")
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
