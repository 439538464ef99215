"""Protocol-3: all of the other three large sets, tested on MSMT17."""

_base_ = "../protocol2/msmt17.py"
train_dataloader = dict(dataset=dict(use="all"))
