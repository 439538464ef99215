"""An optimizer constructor with few parameter groups."""

from typing import Any

from mmengine.model import is_model_wrapper
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import nn

from ams_mm.config.validation import STOCK_PARAMWISE_KEYS
from ams_mm.errors import InputError, format_suggestion
from ams_mm.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GroupedConstructor(DefaultOptimWrapperConstructor):
    """Creates one parameter group for each distinct learning rate and weight decay, which suits a fused optimizer.

    Args:
        optim_wrapper_cfg: The optimizer wrapper's config.
        paramwise_cfg: MMEngine's keys, such as ``custom_keys``, and these, which multiply with them:

            - ``lr_mult``: learning rate multipliers by substring of the parameter's name. The last match counts.
            - ``layer_decay``: multiplies a transformer's learning rate once for each block above the parameter.
            - ``decay_vectors``: whether weight decay applies to biases, norm scales, tokens and position embeddings.

    Raises:
        InputError: If ``paramwise_cfg`` has an unknown key.
    """

    def __init__(self, optim_wrapper_cfg: dict[str, Any], paramwise_cfg: dict[str, Any] | None = None) -> None:
        stock_cfg = dict(paramwise_cfg or {})
        self.lr_mult: dict[str, float] = stock_cfg.pop("lr_mult", None) or {}
        self.layer_decay: float = stock_cfg.pop("layer_decay", 1.0)
        self.decay_vectors: bool = stock_cfg.pop("decay_vectors", True)
        for key in stock_cfg.keys() - set(STOCK_PARAMWISE_KEYS):
            suggestion = format_suggestion(key, ["lr_mult", "layer_decay", "decay_vectors", *STOCK_PARAMWISE_KEYS])
            raise InputError(f"optim_wrapper.paramwise_cfg.{key} is unknown.{suggestion}")
        super().__init__(optim_wrapper_cfg, stock_cfg)

    def __call__(self, model: Any) -> OptimWrapper:
        """Build the optimizer wrapper for ``model``."""
        model = model.module if is_model_wrapper(model) else model
        if self.layer_decay != 1 and not hasattr(model.backbone, "count_blocks_above"):
            raise InputError(
                f"optim_wrapper.paramwise_cfg.layer_decay={self.layer_decay} needs a TimmViT backbone. Set it to 1."
            )
        stock_groups: list[dict[str, Any]] = []
        if self.paramwise_cfg:
            self.add_params(stock_groups, model)
        stock_settings = {group.pop("params")[0]: group for group in stock_groups}
        groups: dict[str, dict[str, Any]] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                settings = dict(lr=self.base_lr, weight_decay=self.base_wd or 0.0) | stock_settings.get(parameter, {})
                settings["lr"] = self._scale_lr(settings["lr"], model, name)
                if not (self.decay_vectors or _is_weight_matrix(name, parameter)):
                    settings["weight_decay"] = 0.0
                groups.setdefault(repr(sorted(settings.items())), dict(params=[], **settings))["params"].append(
                    parameter
                )
        optimizer = OPTIMIZERS.build({**self.optimizer_cfg, "params": list(groups.values())})
        return OPTIM_WRAPPERS.build(self.optim_wrapper_cfg, default_args=dict(type="OptimWrapper", optimizer=optimizer))

    def _scale_lr(self, lr: float, model: Any, name: str) -> float:
        lr *= [1, *(multiplier for substring, multiplier in self.lr_mult.items() if substring in name)][-1]
        if self.layer_decay != 1 and name.startswith("backbone."):
            lr *= self.layer_decay ** model.backbone.count_blocks_above(name.removeprefix("backbone."))
        return lr


def _is_weight_matrix(name: str, parameter: nn.Parameter) -> bool:
    return parameter.ndim > 1 and name.endswith("weight")
