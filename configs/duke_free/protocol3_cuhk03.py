"""Protocol-3 with CUHK-SYSU in place of Duke, tested on CUHK03."""

_base_ = "protocol2_cuhk03.py"
train_dataloader = dict(dataset=dict(use="all"))
