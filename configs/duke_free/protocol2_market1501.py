"""Protocol-2 with CUHK-SYSU in place of Duke, tested on Market-1501."""

_base_ = "../protocol2/market1501.py"
train_dataloader = dict(dataset=dict(datasets=[dict(type="CUHKSYSU"), dict(type="CUHK03"), dict(type="MSMT17")]))
