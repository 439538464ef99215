"""Protocol-2: the training splits of the other three large sets, tested on Market-1501."""

_base_ = [
    "../_base_/models/resnet50_ams.py",
    "../_base_/datasets/protocol2_market1501.py",
    "../_base_/schedules/paper.py",
    "../_base_/default_runtime.py",
]
