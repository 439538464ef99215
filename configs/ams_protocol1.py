"""Protocol-1: all of five large sets, tested on four small ones."""

_base_ = [
    "_base_/models/resnet50_ams.py",
    "_base_/datasets/protocol1.py",
    "_base_/schedules/paper.py",
    "_base_/default_runtime.py",
]
