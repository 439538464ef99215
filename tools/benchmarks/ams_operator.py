"""The fused AMS operator against the reference in both memory formats, on the maps of ResNet-50 and of transformers."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence

import torch
from torch import nn

from ams_mm.allocator import configure_allocator
from ams_mm.models.layers import AMS
from tools.benchmarks.timing import measure_seconds, time_interleaved

MAP_SHAPES = {
    "384x128": [(256, 96, 32), (512, 48, 16), (1024, 24, 8)],
    "128x64": [(256, 32, 16), (512, 16, 8), (1024, 8, 4)],
    "vit": [(384, 10, 5), (768, 16, 8)],
}
VARIANTS = {
    "reference NCHW": ("reference", torch.contiguous_format),
    "reference NHWC": ("reference", torch.channels_last),
    "fused": ("fused", torch.channels_last),
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CALL_COUNT = 5 if DEVICE == "cuda" else 1  # per measurement, so that launches overlap GPU work as they do in a model


def build_case(variant: str, shape: Sequence[int], dtype: torch.dtype, groups: int) -> tuple[AMS, torch.Tensor]:
    """Return the module and the input [B, C, H, W] of one of ``VARIANTS``."""
    backend, memory_format = VARIANTS[variant]
    torch.manual_seed(0)
    x = torch.randn(*shape, device=DEVICE).relu().to(dtype, memory_format=memory_format).requires_grad_()
    return AMS(shape[1], groups, backend).to(DEVICE), x


def build_workload(module: AMS, x: torch.Tensor, training: bool) -> Callable[[], None]:
    """Return a function that runs ``CALL_COUNT`` forward passes, each with its backward pass if ``training``."""
    output_grad, inputs = torch.randn_like(x), [x, *module.parameters()]

    def run_passes() -> None:
        for _ in range(CALL_COUNT):
            with torch.set_grad_enabled(training):
                output = module(x)
            if training:
                torch.autograd.grad(output, inputs, output_grad)

    return run_passes


def measure_saved_bytes(module: AMS, x: torch.Tensor) -> int:
    """Return the size of the tensors that are saved for the backward pass, excluding parameters."""
    sizes = {}

    def record_size(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        module(x)
    parameter_addresses = {parameter.data_ptr() for parameter in module.parameters()}
    return sum(size for address, size in sizes.items() if address not in parameter_addresses)


def profile_training(cases: Sequence[tuple[AMS, torch.Tensor]]) -> torch.profiler.profile:
    """Return the profile of ``CALL_COUNT`` forward and backward passes of each case."""
    workloads = [build_workload(*case, training=True) for case in cases]
    with torch.profiler.profile(acc_events=True) as profile:
        measure_seconds(lambda: [run_passes() for run_passes in workloads])
    return profile


def count_operations(profile: torch.profiler.profile) -> tuple[int, int]:
    """Return the number of dispatched operators, including views but not nested calls, and that of GPU kernels."""
    events = profile.events() or []
    operators = [event for event in events if event.name.startswith("aten::")]
    operator_count = sum(not (event.cpu_parent and event.cpu_parent.name.startswith("aten::")) for event in operators)
    return operator_count, sum(event.device_type == torch.autograd.DeviceType.CUDA for event in events)


def time_first_step(maps: str, batch_size: int, dtype: str, groups: int) -> float:
    """Return the seconds by which the first fused training step of a process exceeds the second, over all maps."""
    cases = [build_case("fused", (batch_size, *shape), getattr(torch, dtype), groups) for shape in MAP_SHAPES[maps]]
    workloads = [build_workload(*case, training=True) for case in cases]
    return sum(measure_seconds(run_passes) - measure_seconds(run_passes) for run_passes in workloads)


def time_compilation(*arguments: object) -> list[float]:
    """Run ``time_first_step`` in a new process with an empty cache, then in another process with that cache."""
    script = f"from tools.benchmarks.ams_operator import time_first_step; print(time_first_step{arguments!r})"
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TMPDIR"], cache)
        return [float(subprocess.check_output([sys.executable, "-c", script], env=environment)) for _ in range(2)]


def build_training_step(backend: str | None, images: torch.Tensor, groups: int) -> Callable[[], None]:
    """Return a function that runs ``CALL_COUNT`` Adam steps of ResNet-50 with last stride 1.

    Args:
        backend: The backend of an AMS after each of the first three stages, or None for no AMS.
        images: The batch. Its dtype is that of autocast.
        groups: The number of groups.
    """
    from torchvision.models import resnet50

    model = resnet50()
    model.layer4[0].conv2.stride = model.layer4[0].downsample[0].stride = (1, 1)
    if backend:
        for stage in (model.layer1, model.layer2, model.layer3):
            stage.append(AMS(stage[-1].bn3.num_features, groups, backend))
    model.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 3.5e-4, fused=True)
    labels = torch.arange(len(images), device=DEVICE) // 16

    def run_steps() -> None:
        for _ in range(CALL_COUNT):
            with torch.autocast(DEVICE, images.dtype, enabled=images.dtype != torch.float32):
                loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return run_steps


def print_training_speeds(args: argparse.Namespace) -> None:
    """Print the speed of ResNet-50's training step on a synthetic batch, without AMS and with each backend."""
    images = torch.randn(args.batch, 3, *map(int, args.maps.split("x")), device=DEVICE)
    images = images.to(getattr(torch, args.dtype), memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True  # as in training
    backends = {"no AMS": None, "reference": "reference", "fused": "fused"}
    steps = {name: build_training_step(backend, images, args.groups) for name, backend in backends.items()}
    times = time_interleaved(steps, args.rounds)
    for name, seconds in times.items():
        speed = args.batch * CALL_COUNT / seconds
        print(f"ResNet-50 training step, {name}: {speed:.1f} img/s, {times['no AMS'] / seconds:.2f}×", flush=True)


def print_row(label: str, values: Sequence[float]) -> None:
    """Print a value for each of ``VARIANTS``, and the ratio of the lower reference value to the fused one."""
    *references, fused = values
    print(f"{label:28}{''.join(f'{value:16.2f}' for value in values)}{min(references) / fused:8.1f}×", flush=True)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", choices=MAP_SHAPES, default="384x128", help="ResNet-50's crop size, or patch grids")
    parser.add_argument("--groups", type=int, default=64)
    parser.add_argument("--batch", type=int, default=128 if DEVICE == "cuda" else 16)
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-start-cost", action="store_true", help="skip the two processes that time the first step")
    parser.add_argument("--profile", action="store_true", help="also print the fused operator's slowest kernels")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> None:
    """Print each row as soon as it is measured."""
    args = parse_arguments(argv)
    configure_allocator()
    dtype, shapes = getattr(torch, args.dtype), MAP_SHAPES[args.maps]
    cases = {
        name: [build_case(name, (args.batch, *shape), dtype, args.groups) for shape in shapes] for name in VARIANTS
    }
    if not all(module.fuses(x) for module, x in cases["fused"]):
        sys.exit(f"The fused operator is not available on device={DEVICE} with groups={args.groups}.")
    hardware = torch.cuda.get_device_name() if DEVICE == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}; batch {args.batch}, {args.dtype}; the ratio is against the better reference")
    print(f"{'':28}{''.join(f'{name:>16}' for name in VARIANTS)}", flush=True)
    for label, training in [("forward + backward, ms", True), ("forward only, ms", False)]:
        rows = []
        for index, shape in enumerate(shapes):
            workloads = {name: build_workload(*cases[name][index], training) for name in VARIANTS}
            rows.append([1e3 * seconds / CALL_COUNT for seconds in time_interleaved(workloads, args.rounds).values()])
            print_row("  " + "×".join(map(str, shape)), rows[-1])
        print_row(label, [sum(column) for column in zip(*rows, strict=True)])
    input_bytes = sum(x.nbytes for _, x in cases["fused"])
    saved_bytes = [sum(measure_saved_bytes(*case) for case in cases[name]) for name in VARIANTS]
    print_row("saved bytes / input bytes", [size / input_bytes for size in saved_bytes])

    profiles = {name: profile_training(cases[name]) for name in VARIANTS}
    operator_counts, kernel_counts = zip(*map(count_operations, profiles.values()), strict=True)
    print_row("dispatched operators / call", [count / CALL_COUNT / len(shapes) for count in operator_counts])
    if DEVICE == "cuda":
        print_row("GPU kernels / call", [count / CALL_COUNT / len(shapes) for count in kernel_counts])
    if args.profile:
        sort_key = "self_device_time_total" if DEVICE == "cuda" else "self_cpu_time_total"
        table = profiles["fused"].key_averages().table(sort_key, 30, max_name_column_width=40)
        print(f"{CALL_COUNT} × every map:\n{table}", flush=True)
    if DEVICE == "cuda" and args.maps != "vit":  # on a CPU, the `training` benchmark measures it
        print_training_speeds(args)
    if not args.no_start_cost:
        cold_seconds, warm_seconds = time_compilation(args.maps, args.batch, args.dtype, args.groups)
        print(f"first step: {cold_seconds:.1f} s with an empty cache, {warm_seconds:.1f} s with a populated one")


if __name__ == "__main__":
    main()
