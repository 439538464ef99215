"""Running every config with every seed."""

import contextlib
import copy
import json
import multiprocessing
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ams_mm.apis.sweep_settings import record_settings
from ams_mm.config import apply_data_section, expand_configs, get_config_name, load_config
from ams_mm.config.data_section import build_dataset_spec
from ams_mm.errors import InputError, format_truncated_list
from ams_mm.evaluation.comparison import Comparison
from ams_mm.fileio import FilePath
from ams_mm.fileio.overwrite import OutputKind, check_output, lock_directory, write_checksummed_text
from ams_mm.parsers.catalog import open_listing, parse_spec

if TYPE_CHECKING:
    from mmengine.config import Config


def sweep(
    configs: Sequence[str],
    work_dir: FilePath,
    seeds: Sequence[int] = (0,),
    baseline: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    jobs: int = 1,
) -> Comparison:
    """Train and test each config with each seed, in ``WORK_DIR/CONFIG/seed_N``, and write ``WORK_DIR/table.*``.

    Finished runs are skipped and unfinished ones are resumed. Each run has its own process.

    Args:
        configs: Paths, built-in names, or directories of configs.
        work_dir: The output directory.
        seeds: The seeds.
        baseline: A further config, from which each config's difference is shown.
        overrides: Values by dotted key, for every config.
        jobs: The number of concurrent runs.

    Returns:
        The comparison of the runs.

    Raises:
        InputError: Before any run, if data is missing; or after the others have finished, if a run fails.
    """
    if jobs < 1:
        raise InputError(f"jobs={jobs} must be 1 or more.")
    paths: dict[str, Path] = {}
    for path in expand_configs([baseline, *configs] if baseline else configs):
        if paths.setdefault(get_config_name(path), path) != path:
            raise InputError(f"{path} and {paths[get_config_name(path)]} have the same name. Rename one.")
    run_dirs = {(name, seed): Path(work_dir, name, f"seed_{seed}") for seed in seeds for name in paths}
    with lock_directory(work_dir):
        pending = []
        for (name, seed), run_dir in run_dirs.items():
            run_overrides = {**(overrides or {}), "randomness.seed": seed, "work_dir": str(run_dir), "resume": True}
            cfg = load_config(paths[name], run_overrides)
            record_settings(run_dir, cfg)
            if not (run_dir / "results.json").exists():
                pending.append((cfg, run_overrides))
        _check_data(cfg for cfg, _ in pending)
        _check_table_paths(Path(work_dir))
        print(f"{len(run_dirs)} runs, of which {len(run_dirs) - len(pending)} are finished.", flush=True)
        _run_processes([(cfg.filename, run_overrides) for cfg, run_overrides in pending], jobs)

        result_paths = {run: run_dir / "results.json" for run, run_dir in run_dirs.items()}
        results = {run: json.loads(path.read_bytes()) for run, path in result_paths.items() if path.exists()}
        comparison = Comparison(results, next(iter(paths)) if baseline else None)
        if results:
            _write_tables(comparison, Path(work_dir))
    if failed := [run_dir for run, run_dir in run_dirs.items() if run not in results]:
        raise InputError(f"These runs did not finish: {format_truncated_list(failed)}. Repeat the command to retry.")
    return comparison


def _check_data(configs: Iterable["Config"]) -> None:
    """Open each distinct dataset once, and name all those that cannot be opened."""
    datasets = {}
    for cfg in configs:
        cfg = apply_data_section(copy.deepcopy(cfg))
        if not cfg.get("test_dataloader"):
            raise InputError(f"{get_config_name(cfg.filename)} has no targets to compare on. Name some with --targets.")
        for wrapper in (cfg.train_dataloader.dataset, cfg.test_dataloader.dataset):
            for dataset in wrapper.get("datasets", [wrapper]):
                if spec := build_dataset_spec({key: value for key, value in dataset.items() if key != "split"}):
                    datasets[repr(spec)] = spec, dataset.get("data_root") or wrapper.get("data_root")
    errors = {}
    for spec, data_root in datasets.values():
        try:
            open_listing(spec, data_root)
        except InputError as error:
            errors[parse_spec(spec)[0]] = str(error).partition("\n")[0]
    if errors:
        summary = f"These datasets cannot be read: {', '.join(errors)}. Check --data-root, --sources and --targets."
        raise InputError("\n".join([summary, *errors.values()]))


def _check_table_paths(work_dir: Path) -> None:
    is_first_release = any(work_dir.rglob("settings.sha256")) and not any(work_dir.glob(".table.*"))
    if not is_first_release:  # which wrote its tables without checksum files
        for suffix in ("md", "csv", "tex"):
            check_output(work_dir / f"table.{suffix}", OutputKind.TEXT, parameter="table")


def _write_tables(comparison: Comparison, work_dir: Path) -> None:
    tables = dict(md=comparison.format_markdown(), csv=comparison.format_csv(), tex=comparison.format_latex())
    for suffix, text in tables.items():
        write_checksummed_text(work_dir / f"table.{suffix}", text)
    print(f"\n{tables['md']}\nWrote table.md, table.csv and table.tex in {work_dir}")


def _run_processes(pending: list[tuple[str, dict[str, Any]]], jobs: int) -> None:
    running: dict[Any, Any] = {}
    try:
        while pending or running:
            while pending and len(running) < jobs:
                config, overrides = pending.pop(0)
                print(f"Running {overrides['work_dir']}", flush=True)
                context = multiprocessing.get_context("spawn")
                process = context.Process(target=_run_training, args=(config, overrides, jobs))
                process.start()
                running[process.sentinel] = process
            for sentinel in wait(list(running)):
                running.pop(sentinel).join()
    finally:
        for process in running.values():
            process.join()  # SIGINT reached these too, and they are saving checkpoints


def _run_training(config: str, overrides: dict[str, Any], jobs: int) -> None:
    if jobs > 1:  # the runs share the cores, and their progress goes to their log files only
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // jobs)))
    multiprocessing.set_start_method(None, force=True)  # the config chooses it for the data loaders
    from ams_mm.apis.train import load_training_config, train

    with open(os.devnull, "w") as devnull, contextlib.redirect_stdout(devnull if jobs > 1 else sys.stdout):
        try:
            train(load_training_config(config, overrides))
        except (InputError, OSError) as error:
            sys.exit(f"error in {overrides['work_dir']}: {error}")
        except KeyboardInterrupt:
            sys.exit(130)
