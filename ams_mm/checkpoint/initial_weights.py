"""The weights from which ``load_from`` starts a training run."""

import os
from dataclasses import replace

from ams_mm.checkpoint.model_file import TRAINING_ONLY_PREFIXES, StoredModel, read_model
from ams_mm.fileio.overwrite import OutputKind, identify_output
from ams_mm.models import ReIDModel, TimmViT
from ams_mm.models.weights import extract_state_dict, load_state_dict_strict, read_foreign_checkpoint

_POSITION_KEY = "backbone.vit.pos_embed"


def load_initial_weights(model: ReIDModel, path: str | os.PathLike[str]) -> StoredModel | None:
    """Load the weights of a whole Re-ID model, except for those of its training identities.

    A transformer's position embeddings are resized if the file was trained at another input size.

    Args:
        model: The model to initialize.
        path: A model file, a training checkpoint, or another script's checkpoint with ``model``'s keys.

    Returns:
        What was loaded, so that the caller can compare architectures; None if the file stores no architecture.

    Raises:
        InputError: If the file cannot be read or its weights do not match ``model``.
    """
    content = read_foreign_checkpoint(path)
    has_architecture = "format_version" in content or identify_output(path) is OutputKind.MODEL
    stored = read_model(path) if has_architecture else None
    if stored is not None and isinstance(model.backbone, TimmViT) and _POSITION_KEY in stored.weights:
        source_size = stored.architecture["data_preprocessor"]["size"]
        embeddings = model.backbone.resize_position_embeddings(stored.weights[_POSITION_KEY], source_size)
        stored = replace(stored, weights=stored.weights | {_POSITION_KEY: embeddings})
    weights = extract_state_dict(content, path) if stored is None else stored.weights
    load_state_dict_strict(model, weights, f"load_from={os.fspath(path)!r}", TRAINING_ONLY_PREFIXES)
    return stored
