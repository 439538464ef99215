"""The AMS computation as functions of tensors, independent of OpenMMLab."""
