"""The ``data`` section: the config form of ``--sources``, ``--targets``, ``--data-root`` and ``--holdout``."""

import copy
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ams_mm.config.builtin import BUILTIN_CONFIG_DIR
from ams_mm.errors import InputError, format_suggestion

if TYPE_CHECKING:
    from mmengine.config import Config

#: Keys that are options of the label parser for every source and target that is user data.
LABEL_KEYS = ("pattern", "distractors")
DATA_KEYS = ("sources", "targets", "root", "use", "holdout", "style_shift", *LABEL_KEYS)
#: The runner's arguments that ``apply_data_section`` may change.
AFFECTED_KEYS = (
    "train_dataloader",
    *(f"{stage}_{part}" for stage in ("val", "test") for part in ("dataloader", "cfg", "evaluator")),
)
#: The registered dataset of each benchmark.
BENCHMARK_TYPES = dict(
    market1501="Market1501",
    dukemtmc="DukeMTMCReID",
    cuhk02="CUHK02",
    cuhk03="CUHK03",
    cuhk_sysu="CUHKSYSU",
    msmt17="MSMT17",
    viper="VIPeR",
    prid="PRID2011",
    grid="GRID",
    ilids="ILIDS",
)


def apply_data_section(cfg: "Config") -> "Config":
    """Replace a config's ``data`` section by the dataset configs that it stands for, in place.

    What the section sets overrides the data loaders' datasets. Their pipelines stay.

    Args:
        cfg: A config. Without a ``data`` section it is unchanged.

    Returns:
        ``cfg``.

    Raises:
        InputError: If the section has an unknown key or an invalid dataset spec, or a data loader has no dataset.
    """
    data = cfg.pop("data", None) or {}
    for key in data.keys() - set(DATA_KEYS):
        raise InputError(f"The config sets data.{key}, which nothing reads.{format_suggestion(key, DATA_KEYS)}")
    for key in (key for key in ("train_dataloader", "test_dataloader") if cfg.get(key) and "dataset" not in cfg[key]):
        raise InputError(
            f"{key} has no dataset, as in the config.py that release 0.1.0 dumped. "
            "Inherit a built-in config, or test with `ams test MODEL --targets ...`."
        )
    label_options = {key: data[key] for key in LABEL_KEYS if data.get(key)}
    if "targets" in data and not data["targets"]:
        cfg.test_dataloader = cfg.test_cfg = cfg.test_evaluator = None
    elif "targets" in data:
        _enable_stage(cfg, "test")
    if cfg.get("train_dataloader"):
        settings = {key: data[key] for key in ("use", "holdout") if key in data}
        _update_dataset(cfg.train_dataloader, "MultiSourceDataset", data.get("sources"), settings, label_options)
    if cfg.get("test_dataloader"):
        settings = {key: data[key] for key in ("style_shift",) if key in data}
        _update_dataset(cfg.test_dataloader, "MultiTargetDataset", data.get("targets"), settings, label_options)
    if data.get("holdout") and cfg.get("train_dataloader"):
        if cfg.get("val_dataloader") and cfg.val_dataloader.dataset.type != "HoldoutDataset":
            raise InputError(f"holdout={data['holdout']} and val_dataloader both choose validation data. Remove one.")
        _enable_stage(cfg, "val")
        pipeline = cfg.val_dataloader.dataset.pipeline
        cfg.val_dataloader.dataset = copy.deepcopy(cfg.train_dataloader.dataset)
        cfg.val_dataloader.dataset.update(type="HoldoutDataset", pipeline=pipeline)
    if data.get("root"):
        for loader in filter(None, (cfg.get(f"{stage}_dataloader") for stage in ("train", "val", "test"))):
            _set_data_root(loader.dataset, data["root"])
    return cfg


def build_dataset_config(spec: Any, label_options: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Convert what ``--sources`` and ``--targets`` accept into the config of a registered dataset.

    Args:
        spec: A name, ``name:option=value``, a path, a dict with ``name``, or a dataset config, which is returned.
        label_options: Default options for user data.

    Returns:
        The dataset's config.
    """
    from ams_mm.parsers.catalog import DATASET_NAMES, parse_spec  # imports OpenCV

    if isinstance(spec, Mapping) and "type" in spec:
        return dict(spec)
    name, options = parse_spec(spec)
    split = dict(split=options.pop("use")) if "use" in options else {}
    if name in BENCHMARK_TYPES:
        return dict(type=BENCHMARK_TYPES[name], **split, **options)
    if name in DATASET_NAMES:
        return dict(type="SyntheticReIDDataset", domain=name, **split)
    return dict(type="CustomReIDDataset", data_root=name, **split, options={**(label_options or {}), **options})


def build_dataset_spec(dataset: Mapping[str, Any]) -> Any:
    """Convert the config of a built-in dataset into a spec: the inverse of ``build_dataset_config``.

    Args:
        dataset: A dataset's config.

    Returns:
        A name or a path, or a dict with ``name`` if there are options. None for any other type.
    """
    dataset_type = str(dataset["type"]).removeprefix("ams_mm.")
    options = {key: value for key, value in dataset.items() if key not in ("type", "data_root", "pipeline", "split")}
    if dataset_type == "CustomReIDDataset":
        name = os.path.normpath(os.path.join(dataset.get("data_root", ""), options.pop("ann_file", "")))
        options |= options.pop("options", None) or {}
    elif dataset_type == "SyntheticReIDDataset":
        name = options.pop("domain")
    elif not (name := next((key for key, value in BENCHMARK_TYPES.items() if value == dataset_type), "")):
        return None
    if "split" in dataset:
        options["use"] = dataset["split"]
    return dict(name=name, **options) if options else name


def _enable_stage(cfg: "Config", stage: str) -> None:
    """Give a validation or test stage the parts that the config lacks."""
    parts = [part for part in ("dataloader", "cfg", "evaluator") if cfg.get(f"{stage}_{part}") is None]
    if parts:
        defaults = type(cfg).fromfile(BUILTIN_CONFIG_DIR / "_base_/datasets/default_loaders.py")
        defaults.test_dataloader = copy.deepcopy(cfg.get("test_dataloader") or defaults.test_dataloader)
        for part in parts:
            cfg[f"{stage}_{part}"] = defaults[f"test_{part}"]


def _update_dataset(
    loader: Any, wrapper_type: str, specs: Any, settings: dict[str, Any], label_options: dict[str, Any]
) -> None:
    if (specs is not None or settings) and loader.dataset.type.removeprefix("ams_mm.") != wrapper_type:
        pipeline = loader.dataset.pop("pipeline")
        loader.dataset = dict(type=wrapper_type, datasets=[loader.dataset], pipeline=pipeline)
    if specs is not None:
        specs = [specs] if isinstance(specs, str | Mapping) else specs
        loader.dataset.datasets = [build_dataset_config(spec, label_options) for spec in specs]
    elif label_options:
        for dataset in loader.dataset.get("datasets", [loader.dataset]):
            if dataset.type.endswith("CustomReIDDataset"):
                dataset.options = {**label_options, **dataset.get("options", {})}
    loader.dataset.update(settings)


def _set_data_root(dataset: Any, data_root: str) -> None:
    if "datasets" in dataset or dataset.type.removeprefix("ams_mm.") in BENCHMARK_TYPES.values():
        dataset.data_root = data_root
    for child in dataset.get("datasets", ()):
        if "data_root" in child:
            _set_data_root(child, data_root)
