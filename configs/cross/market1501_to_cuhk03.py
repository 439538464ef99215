"""Market-1501's training split, tested on CUHK03."""

_base_ = [
    "../_base_/models/resnet50_ams.py",
    "../_base_/datasets/market1501_to_cuhk03.py",
    "../_base_/schedules/paper.py",
    "../_base_/default_runtime.py",
]
