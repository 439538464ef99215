"""The hook that checks the data before training."""

from typing import Any

from mmengine.hooks import Hook
from tqdm import tqdm

from ams_mm.datasets.leakage import check_no_overlap
from ams_mm.engine.provenance import get_training_digests
from ams_mm.engine.runner_state import get_unwrapped_model, is_starting_training
from ams_mm.fileio.images import load_image
from ams_mm.registry import HOOKS
from ams_mm.structures import Targets


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Finds, before the first iteration, what would later end the run or invalidate its score.

    It logs how the labels were read, builds the test loop, decodes every image once, and refuses validation or test
    images that are trained on. The ``ams`` commands always register it.
    """

    priority = "LOWEST"

    def before_run(self, runner: Any) -> None:
        if not is_starting_training(runner):
            if runner._train_loop is None and runner._test_loop is not None:
                _log_descriptions(runner, runner.test_dataloader.dataset)
            return
        train_dataset = runner.train_dataloader.dataset
        source_info = train_dataset.sources.info if hasattr(train_dataset, "sources") else {}
        datasets = [train_dataset]
        _log_descriptions(runner, train_dataset)
        for loop in filter(None, (runner.val_loop, runner.test_loop)):
            datasets.append(loop.dataloader.dataset)
            _log_descriptions(runner, datasets[-1])
            targets = datasets[-1].metainfo.get("targets")
            # A duplicate file of a held-out identity is no reason to refuse the run.
            if isinstance(targets, Targets) and not getattr(datasets[-1], "holdout", 0):
                check_no_overlap(source_info, get_training_digests(runner), targets)
        paths = [dataset.get_data_info(index)["img_path"] for dataset in datasets for index in range(len(dataset))]
        shard = paths[runner.rank :: runner.world_size]
        for path in tqdm(shard, desc="Checking images", leave=False, disable=bool(runner.rank) or None):
            load_image(path)
        model = get_unwrapped_model(runner)
        runner.logger.info(
            f"Training on {len(train_dataset):,} images of {model.head.num_identities:,} identities "
            f"({', '.join(source_info) or type(train_dataset).__name__}) in {model.precision}. Log: {runner.log_dir}"
        )


def _log_descriptions(runner: Any, dataset: Any) -> None:
    descriptions = dataset.sources.descriptions if hasattr(dataset, "sources") else []
    if isinstance(targets := dataset.metainfo.get("targets"), Targets):
        descriptions = [target.description for target in targets.targets]
    for description in filter(None, descriptions):
        runner.logger.info(description)
