"""Attaching layers such as AMS to a backbone without changing its code or its state-dict keys."""

from ams_mm.models.plugins.blend import Blend
from ams_mm.models.plugins.hooks import PluginContainer, PluginModule, attach_plugins, run_probe_image
from ams_mm.models.plugins.with_plugins import WithPlugins

__all__ = ["Blend", "PluginContainer", "PluginModule", "WithPlugins", "attach_plugins", "run_probe_image"]
