"""Protocol-3: all of the other three large sets, tested on Market-1501."""

_base_ = "../protocol2/market1501.py"
train_dataloader = dict(dataset=dict(use="all"))
