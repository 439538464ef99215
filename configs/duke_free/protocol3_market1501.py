"""Protocol-3 with CUHK-SYSU in place of Duke, tested on Market-1501."""

_base_ = "protocol2_market1501.py"
train_dataloader = dict(dataset=dict(use="all"))
