"""The project's registries: children of MMEngine's, with the scope ``ams_mm``.

A class of another project takes its scope prefix, as in ``mmpretrain.ResNet``. Other projects use ``ams_mm.AMS``.
"""

from mmengine import registry as root
from mmengine.registry import Registry


def _create_child(parent: Registry, *locations: str) -> Registry:
    return Registry(parent.name, parent=parent, scope="ams_mm", locations=[f"ams_mm.{name}" for name in locations])


MODELS = _create_child(root.MODELS, "models", "models.reid", "models.data_preprocessors")
DATASETS = _create_child(root.DATASETS, "datasets")
TRANSFORMS = _create_child(root.TRANSFORMS, "datasets")
DATA_SAMPLERS = _create_child(root.DATA_SAMPLERS, "datasets")
FUNCTIONS = _create_child(root.FUNCTIONS, "datasets")
METRICS = _create_child(root.METRICS, "evaluation.metrics")
RUNNERS = _create_child(root.RUNNERS, "engine.runners")
LOOPS = _create_child(root.LOOPS, "engine.runners")
LOG_PROCESSORS = _create_child(root.LOG_PROCESSORS, "engine.runners")
HOOKS = _create_child(root.HOOKS, "engine.hooks")
OPTIM_WRAPPER_CONSTRUCTORS = _create_child(root.OPTIM_WRAPPER_CONSTRUCTORS, "engine.optimizers")
PARAM_SCHEDULERS = _create_child(root.PARAM_SCHEDULERS, "engine.schedulers")

# MMEngine logs a warning when it builds from a registry that has no child in the default scope.
OPTIMIZERS = _create_child(root.OPTIMIZERS)
OPTIM_WRAPPERS = _create_child(root.OPTIM_WRAPPERS)
MODEL_WRAPPERS = _create_child(root.MODEL_WRAPPERS)
EVALUATOR = _create_child(root.EVALUATOR)
VISUALIZERS = _create_child(root.VISUALIZERS)
VISBACKENDS = _create_child(root.VISBACKENDS)
WEIGHT_INITIALIZERS = _create_child(root.WEIGHT_INITIALIZERS)
