"""A config that trains in about a second."""

_base_ = "../configs/demo.py"
model = dict(data_preprocessor=dict(size=(32, 16)), backbone=dict(stem_channels=16, base_channels=16))
train_dataloader = dict(
    batch_size=16,
    sampler=dict(steps_per_epoch=6),
    num_workers=0,
    dataset=dict(datasets=[dict(type="SyntheticReIDDataset", domain="demo_a")]),
)
train_cfg = dict(max_epochs=2)
env_cfg = dict(cudnn_benchmark=False)
test_untrained = False
amp = False
