from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ams_mm.datasets.sources import load_sources
from ams_mm.datasets.targets import load_targets
from ams_mm.fileio.images import load_image
from ams_mm.synthetic import domains
from ams_mm.synthetic.pedestrians import draw_person, sample_person


@pytest.fixture(autouse=True)
def use_three_identities(tmp_path, monkeypatch):
    monkeypatch.setenv("AMS_CACHE", str(tmp_path))
    monkeypatch.setattr(
        domains, "DOMAINS", {name: replace(domain, identity_count=3) for name, domain in domains.DOMAINS.items()}
    )


def test_demo_domains_need_no_data_root_and_differ_in_color():
    sources = load_sources(["demo_a", "demo_b", "demo_c"], "nowhere")
    assert (sources.num_identities, len(sources.paths), len(set(sources.cameras))) == (9, 72, 12)
    images = np.stack([load_image(path) for path in sources.paths])
    assert images.shape[1:] == (128, 64, 3)
    assert [images[sources.domains == domain].mean(axis=(0, 1, 2)).argmax() for domain in range(3)] == [0, 2, 1]
    (target,) = load_targets(["demo_unseen"], "nowhere").targets
    assert (target.info["query"], target.info["gallery"], target.has_cameras) == (6, 18, True)


def test_generation_is_seeded(tmp_path, monkeypatch):
    file_contents = []
    for cache in "ab":
        monkeypatch.setenv("AMS_CACHE", str(tmp_path / cache))
        file_contents.append([Path(path).read_bytes() for path in load_sources(["demo_a"], None).paths])
    assert file_contents[0] == file_contents[1]


def test_draw_person_returns_an_alpha_mask():
    rng = np.random.default_rng(0)
    pixels, mask = draw_person(sample_person(rng), rng, size=(90, 40))
    assert pixels.shape == (90, 40, 3) and mask.shape == (90, 40)
    assert (mask[0, 0], mask[35, 20]) == (0, 1)
