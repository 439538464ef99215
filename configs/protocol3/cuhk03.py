"""Protocol-3: all of the other three large sets, tested on CUHK03."""

_base_ = "../protocol2/cuhk03.py"
train_dataloader = dict(dataset=dict(use="all"))
