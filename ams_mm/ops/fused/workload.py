"""The decision whether a job is long enough to amortize compiling the fused operator."""

import torch

from ams_mm.ops.tracing import assume_constant_result

# The element count (images × C × H × W) at which one layer's saving covers compiling it with an empty cache, by device
# type and by whether the job trains. On a CPU it is per thread: threads divide the saving, but not the compile time.
BREAK_EVEN = {("cpu", True): 2e9, ("cpu", False): 4e9, ("cuda", True): 2e12}
# A CPU saves about this many times less per element if a slice is narrower than a vector register.
FEW_GROUPS_PENALTY = 4
# The element count of a batch below which launch overhead makes the fused operator the slower one on a GPU.
MIN_CUDA_BATCH_ELEMENTS = 10**8


@assume_constant_result
def _get_thread_count() -> int:
    return torch.get_num_threads()


class Workload:
    """The image counts of a module's training job and inference job, set in advance or counted batch by batch.

    The decision depends on sizes and the thread count, never on a clock or the state of a cache. It is therefore
    the same in every run of a job, including a resumed one.
    """

    def __init__(self) -> None:
        self._image_counts = {True: 0, False: 0}
        self._is_size_set = {True: False, False: False}

    def set_size(self, image_count: int, training: bool) -> None:
        """Set the total image count of the training job or the inference job."""
        self._image_counts[training], self._is_size_set[training] = image_count, True

    def count_batch(self, batch_size: int, training: bool) -> None:
        """Add a batch to the image count of a job whose size was not set."""
        if not self._is_size_set[training]:
            self._image_counts[training] += batch_size

    def should_compile(self, x: torch.Tensor, groups: int, training: bool) -> bool:
        """Return whether a job has reached the break-even size. Jobs without an entry in ``BREAK_EVEN`` never do.

        Args:
            x: A batch of the job, [B, C, H, W].
            groups: The number of groups.
            training: Selects the training job or the inference job.
        """
        if x.is_cuda and x.numel() < MIN_CUDA_BATCH_ELEMENTS:
            return False
        element_count: float = self._image_counts[training] * x.shape[1] * x.shape[2] * x.shape[3]
        if x.is_cpu:
            element_count /= _get_thread_count() * (FEW_GROUPS_PENALTY if groups < 16 else 1)
        return element_count >= BREAK_EVEN.get((x.device.type, training), float("inf"))
