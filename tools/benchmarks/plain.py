"""The baseline: a plain PyTorch loop with the reference AMS, PIL transforms and NCHW memory.

It runs in fp32 on a CPU and under fp16 autocast on a GPU, as Re-ID toolboxes do.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from ams_mm.datasets import PKBatchSampler, PKSampler
from ams_mm.models import AMS, ReIDModel
from ams_mm.registry import DATASETS, MODELS
from ams_mm.structures import ReIDDataSample

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_GPU = DEVICE == "cuda"
WORKER_COUNT = 8 if ON_GPU else 0


def build_transform(size: Sequence[int], training: bool) -> Callable[[Image.Image], Tensor]:
    """Build torchvision's pipeline for crops of ``size``, with the paper's augmentations in training."""
    augmentations = [
        transforms.RandomHorizontalFlip(),
        transforms.RandomCrop(size, padding=10),
        transforms.ColorJitter(0.15, 0.15, 0.1),
    ]
    conversions = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    steps = [*augmentations, *conversions, transforms.RandomErasing()] if training else conversions
    return transforms.Compose([transforms.Resize(size), *steps])


class PILDataset(Dataset):
    """Yields (normalized image, index), through PIL and ``build_transform``."""

    def __init__(self, paths: Sequence[str], size: Sequence[int], training: bool) -> None:
        self.paths, self.transform = paths, build_transform(size, training)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


def _disable_optimizations(model: ReIDModel) -> ReIDModel:
    torch.backends.cudnn.benchmark = True
    for module in model.modules():
        if isinstance(module, AMS):
            module.backend = "reference"
    return model.to(DEVICE).to(memory_format=torch.contiguous_format)


def measure_training(cfg: Config, steps: int, rounds: int) -> tuple[float, float]:
    """Time the plain training loop.

    Args:
        cfg: The model and the data.
        steps: Iterations in one round.
        rounds: Timed rounds, which follow one warm-up round.

    Returns:
        The median images a second, and the GPU's peak memory in GiB.
    """
    dataset, batch_size = DATASETS.build(cfg.train_dataloader.dataset), cfg.train_dataloader.batch_size
    model = MODELS.build(cfg.model)
    model.head.build_classifier(dataset.sources.num_identities)
    model = _disable_optimizations(model).train()
    sampler = PKSampler(dataset, cfg.train_dataloader.sampler.images_per_identity, steps * (rounds + 1), seed=0)
    images = PILDataset(dataset.sources.paths, model.data_preprocessor.size, training=True)
    batch_sampler = PKBatchSampler(sampler, batch_size)
    batches = iter(DataLoader(images, batch_sampler=batch_sampler, num_workers=WORKER_COUNT, pin_memory=ON_GPU))
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 3.5e-5, weight_decay=5e-4)
    scaler = torch.amp.GradScaler(enabled=ON_GPU)
    samples, speeds = [ReIDDataSample(gt_label=label) for label in dataset.sources.labels.tolist()], []
    for _ in range(rounds + 1):
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
        start_time = time.perf_counter()
        for inputs, indices in itertools.islice(batches, steps):
            with torch.autocast(DEVICE, torch.float16, enabled=ON_GPU):
                loss: Any = sum(model.loss(inputs.to(DEVICE), [samples[index] for index in indices.tolist()]).values())
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            float(loss.detach())
        speeds.append(steps * batch_size / (time.perf_counter() - start_time))
    return statistics.median(speeds[1:]), torch.cuda.max_memory_allocated() / 2**30 if ON_GPU else 0.0


@torch.no_grad()
def embed_images(model: ReIDModel, paths: Sequence[str]) -> Tensor:
    """Return the [N, D] embeddings of image files, from the plain inference loop."""
    model = _disable_optimizations(model).eval()
    images = PILDataset(paths, model.data_preprocessor.size, training=False)
    batches = []
    for inputs, _ in DataLoader(images, 128 if ON_GPU else 16, num_workers=WORKER_COUNT, pin_memory=ON_GPU):
        with torch.autocast(DEVICE, torch.float16, enabled=ON_GPU):
            batches.append(F.normalize(model(inputs.to(DEVICE)).float()).cpu())
    return torch.cat(batches)
