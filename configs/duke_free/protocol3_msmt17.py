"""Protocol-3 with CUHK-SYSU in place of Duke, tested on MSMT17."""

_base_ = "protocol2_msmt17.py"
train_dataloader = dict(dataset=dict(use="all"))
