"""Find the gallery entries that are most similar to each query."""

import argparse
import json
import os
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING

from ams_mm.cli.gallery_options import (
    add_filter_arguments,
    add_gallery_argument,
    add_site_arguments,
    build_filter_from_args,
    format_entry,
    format_tracklet,
)
from ams_mm.cli.label_options import add_label_arguments, read_crops_from_args
from ams_mm.cli.model_options import IMAGES_HELP, add_model_arguments, add_overwrite_argument, build_inferencer

if TYPE_CHECKING:
    from ams_mm.apis.search import SearchResult
    from ams_mm.retrieval.gallery import Match


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to ``parser``."""
    add_model_arguments(parser)
    add_gallery_argument(parser)
    parser.add_argument("queries", nargs="+", metavar="QUERY", help=IMAGES_HELP)
    parser.add_argument("-k", type=int, default=5, help="matches per query; a tracklet is one (default: %(default)s)")
    add_site_arguments(parser)
    add_label_arguments(parser, folders="nothing")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--far", type=float, metavar="RATE", help="the fraction of impostors that may get a match")
    group.add_argument("--threshold", type=float, metavar="SCORE", help="the lowest cosine similarity of a match")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--picture", metavar="OUT.png", help="also draw the result")
    add_overwrite_argument(parser)
    add_filter_arguments(parser, "--only-identities", "--only-cameras")


def run(args: argparse.Namespace) -> None:
    """Search the gallery, print the results, and draw them if ``args.picture`` is set."""
    queries = read_crops_from_args(args, args.queries, camera=args.camera)
    where = build_filter_from_args(args)
    if args.picture:
        _check_picture_path(args, [query.path for query in queries])

    from ams_mm.apis.search import search_crops

    results = search_crops(
        build_inferencer(args),
        args.gallery,
        queries,
        args.k,
        where=where,
        calibration_path=args.calibration,
        far=args.far,
        threshold=args.threshold,
    )
    print(json.dumps(list(map(asdict, results)), indent=2) if args.json else "\n".join(map(_format_result, results)))
    if args.picture:
        from ams_mm.visualization.search_image import save_search_picture

        rows = [(result.query, [(match.key, _format_caption(match)) for match in result.matches]) for result in results]
        save_search_picture(args.picture, rows, args.overwrite)


def _check_picture_path(args: argparse.Namespace, query_paths: list[str]) -> None:
    from ams_mm.retrieval.gallery import Gallery
    from ams_mm.visualization.search_image import check_search_picture_path

    with Gallery(args.gallery) as gallery:
        files = [args.model, args.gallery, args.calibration, *args.queries, *query_paths]
        inputs = chain(files, (entry.key for entry in gallery.iter_entries()))
        check_search_picture_path(args.picture, inputs, args.overwrite)


def _format_result(result: "SearchResult") -> str:
    title = result.query + ("" if result.threshold is None else f" (threshold {result.threshold:.3f})")
    lines = [f"  {match.score:6.3f}  {format_entry(match)}" for match in result.matches]
    return "\n".join([title, *(lines or ["   no match"])])


def _format_caption(match: "Match") -> str:
    if match.run is None:
        return f"{match.score:.3f}\n{match.identity or os.path.basename(match.key)}"
    return "\n".join([f"{match.score:.3f}", *format_tracklet(match), os.path.basename(match.run)])
