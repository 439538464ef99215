"""Protocol-1 without Duke."""

_base_ = "../ams_protocol1.py"
train_dataloader = dict(
    dataset=dict(datasets=[dict(type="CUHK02"), dict(type="CUHK03"), dict(type="Market1501"), dict(type="CUHKSYSU")])
)
