"""The record of how a model was trained."""

import json
from importlib.metadata import version
from typing import Any

import mmengine
from mmengine.runner import Runner

from ams_mm import __version__
from ams_mm.config import get_config_name
from ams_mm.datasets.digests import DigestSet
from ams_mm.datasets.leakage import DIGESTS_KEY
from ams_mm.engine.runner_state import get_base_seed, get_unwrapped_model

_CACHE_KEY = "training_image_digests"
#: The message hub's key for the provenance of the model that training started from.
PARENT_PROVENANCE_KEY = "parent_provenance"


def get_versions() -> dict[str, str]:
    """Return the versions of the packages that a result depends on."""
    return dict(ams_mm=__version__, mmengine=mmengine.__version__, torch=version("torch"), numpy=version("numpy"))


def get_training_digests(runner: Runner) -> DigestSet:
    """Return the digests of the runner's training images. They are computed on the first call."""
    if runner.message_hub.get_info(_CACHE_KEY) is None:
        dataset = runner.train_dataloader.dataset
        digests = DigestSet.from_images(dataset.get_data_info(index)["img_path"] for index in range(len(dataset)))
        runner.message_hub.update_info(_CACHE_KEY, digests, resumed=False)
    return runner.message_hub.get_info(_CACHE_KEY)


def build_provenance(runner: Runner, completed_iters: int) -> dict[str, Any]:
    """Describe a training run, without any local path.

    Args:
        runner: A runner whose training has started.
        completed_iters: The number of iterations so far.

    Returns:
        JSON types only. ``recipe`` and ``source_digest`` must not change when the run is resumed. What the starting
        model recorded about its own training data and pretrained weights is carried over.
    """
    cfg, dataset, model = runner.cfg.to_dict(), runner.train_dataloader.dataset, get_unwrapped_model(runner)
    recipe = dict(
        seed=get_base_seed(runner),
        steps=runner.max_iters,
        images=len(dataset),
        identities=model.head.num_identities,
        train_dataloader={key: (cfg.get("train_dataloader") or {}).get(key) for key in ("batch_size", "sampler")},
        optim_wrapper=cfg.get("optim_wrapper"),
        param_scheduler=cfg.get("param_scheduler"),
    )
    if (auto_scale_lr := cfg.get("auto_scale_lr") or {}).get("enable"):
        recipe["auto_scale_lr"] = auto_scale_lr
    source_info = dataset.sources.info if hasattr(dataset, "sources") else {}
    parent = runner.message_hub.get_info(PARENT_PROVENANCE_KEY, {})
    digests = get_training_digests(runner)
    provenance = {
        **{key: value for key, value in parent.items() if key != "val_mAP"},
        "config": runner.cfg.filename and get_config_name(runner.cfg.filename),
        "steps": completed_iters,
        "recipe": recipe,
        "sources": {name: {key: info[key] for key in info if key != "path"} for name, info in source_info.items()},
        "source_digest": digests.compute_checksum(),
        "versions": get_versions(),
        DIGESTS_KEY: (
            digests.merge(DigestSet.from_json(parent[DIGESTS_KEY])) if DIGESTS_KEY in parent else digests
        ).to_json(),
    }
    if model.pretrained_revision:
        provenance["pretrained"] = model.pretrained_revision
    return json.loads(json.dumps(provenance, default=repr))
