"""Protocol-2 with CUHK-SYSU in place of Duke, tested on CUHK03."""

_base_ = "../protocol2/cuhk03.py"
train_dataloader = dict(dataset=dict(datasets=[dict(type="Market1501"), dict(type="CUHKSYSU"), dict(type="MSMT17")]))
