"""Pretrained weights on the Hugging Face hub, named ``OWNER/NAME[@REVISION][:FILE]``."""

import re
from pathlib import Path

from ams_mm.errors import InputError

_DEFAULT_FILENAME = "model.safetensors"
_HUB_SOURCE = re.compile(r"(?P<repository>\w[\w-]*/[\w.-]+)(?:@(?P<revision>[\w./-]+))?(?::(?P<filename>.+))?")
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


def resolve_weight_file(source: str) -> tuple[str, str | None]:
    """Find a weight file, downloading it if it is on the hub and not cached.

    Args:
        source: A path, or a hub model. ``REVISION`` is a commit, tag or branch, by default ``main``.

    Returns:
        The local path and, for a hub model, ``source`` with its revision resolved to a commit hash.

    Raises:
        InputError: If the download fails.
    """
    match = _match_hub_source(source)
    if match is None:
        return source, None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, filename = match["repository"], match["filename"] or _DEFAULT_FILENAME
    try:
        path = try_to_load_from_cache(repository, filename, revision=match["revision"])
        if not isinstance(path, str):
            path = hf_hub_download(repository, filename, revision=match["revision"])
    except Exception as error:  # the hub's client has no common base class for its own and its transport's errors
        raise InputError(
            f"model.pretrained={source!r} is not a file, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or give the path of a weight file."
        ) from error
    commit = Path(path).parts[-1 - len(Path(filename).parts)]  # the cache layout is snapshots/COMMIT/FILE
    return path, _format_hub_source(match, commit)


def strip_revision(source: str) -> str:
    """Return a hub model's name without its ``@REVISION``. A path is returned unchanged."""
    match = _match_hub_source(source)
    return source if match is None else _format_hub_source(match, None)


def _match_hub_source(source: str) -> re.Match[str] | None:
    match = _HUB_SOURCE.fullmatch(source)
    is_path = match is None or Path(source).exists() or source.partition(":")[0].endswith(_WEIGHT_SUFFIXES)
    return None if is_path else match


def _format_hub_source(match: re.Match[str], revision: str | None) -> str:
    name = match["repository"] + (f"@{revision}" if revision else "")
    return f"{name}:{match['filename']}" if match["filename"] else name
