"""Batches for validation and testing."""

from torch.utils.data import BatchSampler, Sampler

from ams_mm.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class InferenceBatchSampler(BatchSampler):
    """A batch sampler whose batch size may be left to the device.

    Args:
        sampler: The order of the images.
        batch_size: Images in a batch of each process. With None it is 64 until ``ReIDSetupHook`` sets the size that
            suits the model's input and the device.
    """

    def __init__(self, sampler: Sampler[int], batch_size: int | None = None) -> None:
        super().__init__(sampler, 64 if batch_size is None else batch_size, drop_last=False)
        self.is_automatic = batch_size is None
