"""Protocol-2 with CUHK-SYSU in place of Duke, tested on MSMT17."""

_base_ = "../protocol2/msmt17.py"
train_dataloader = dict(dataset=dict(datasets=[dict(type="Market1501"), dict(type="CUHKSYSU"), dict(type="CUHK03")]))
