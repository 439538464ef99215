import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from mmengine import registry as root
from mmengine.registry import DefaultScope, Registry
from mmpretrain.utils import dependency
from torch import nn

from ams_mm.checkpoint.model_file import load_model
from ams_mm.errors import InputError
from ams_mm.models import PrototypeLoss
from ams_mm.models.mmpretrain_compat import build_module, get_mmpretrain_registry
from tests.small_models import build_random_model, build_resnet_cfg, generate_images, save_model

IMAGES = generate_images()


def get_scope_name():
    return getattr(DefaultScope.get_current_instance(), "scope_name", None)


@pytest.fixture(autouse=True)
def no_default_scope(monkeypatch):
    monkeypatch.setattr(DefaultScope, "_instance_dict", {})


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    model = build_random_model(build_resnet_cfg())
    return save_model(model, tmp_path_factory.mktemp("model")), model(IMAGES)


@pytest.mark.parametrize("scope", [None, "mmpretrain", "ams_mm", "other"])
def test_models_build_and_load_under_any_scope_and_leave_it_unchanged(saved_model, monkeypatch, scope):
    monkeypatch.setattr(root.MODELS, "_children", dict(root.MODELS.children))
    other = Registry("model", parent=root.MODELS, scope="other")
    other.register_module(["BN", "GeM", "AMS"], module=nn.Identity)  # names that would shadow the model's parts
    get_mmpretrain_registry()
    path, expected = saved_model
    with DefaultScope.overwrite_default_scope(scope):
        assert torch.equal(load_model(path)(IMAGES), expected)
        assert torch.equal(build_random_model(build_resnet_cfg())(IMAGES), expected)
        with pytest.raises(KeyError):
            build_module(dict(type="mmpretrain.ResNet", depth=1))
        assert get_scope_name() == scope


def test_models_load_from_several_threads_and_no_thread_sees_a_scope(saved_model):
    (path, expected), is_finished = saved_model, threading.Event()

    def collect_scope_names():
        names = set()
        while not is_finished.wait(0.001):
            names.add(get_scope_name())
        return names

    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(5) as executor:
        observer = executor.submit(collect_scope_names)
        try:
            models = list(executor.map(load_model, [path] * 8))
        finally:
            is_finished.set()
            sys.setswitchinterval(switch_interval)
    assert observer.result() == {None} and get_scope_name() is None
    assert all(torch.equal(model(IMAGES), expected) for model in models)


@pytest.mark.parametrize(
    "loss", [dict(type="ams_mm.PrototypeLoss"), dict(type="PrototypeLoss", _scope_="ams_mm"), dict(type=PrototypeLoss)]
)
def test_a_scoped_type_receives_its_default_arguments(loss):
    head = build_module(dict(type="BNNeckHead", num_identities=5, metric_losses=dict(prototype=loss)), in_channels=8)
    assert head.metric_losses["prototype"].prototypes.shape == (5, 8)


def test_a_size_that_is_not_a_pair_is_refused():
    with pytest.raises(InputError, match="height, width"):
        build_module(dict(type="ReIDPreprocessor", size=128))


def test_multimodal_models_are_skipped_only_with_a_recent_transformers(monkeypatch):
    get_mmpretrain_registry()
    for is_recent in (False, True):
        monkeypatch.setattr(dependency, "WITH_MULTIMODAL", True)
        monkeypatch.setattr(dependency, "satisfy_requirement", lambda _, result=is_recent: result)
        get_mmpretrain_registry()
        assert dependency.WITH_MULTIMODAL is not is_recent
