"""CUHK03's training split, tested on Market-1501."""

_base_ = [
    "../_base_/models/resnet50_ams.py",
    "../_base_/datasets/cuhk03_to_market1501.py",
    "../_base_/schedules/paper.py",
    "../_base_/default_runtime.py",
]
