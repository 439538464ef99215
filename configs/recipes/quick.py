"""The small real benchmark: ResNet-50 with AMS at 128×64 for 1,000 steps."""

_base_ = [
    "../_base_/models/resnet50_ams.py",
    "../_base_/datasets/market1501_cuhk03_to_small.py",
    "../_base_/schedules/paper.py",
    "../_base_/default_runtime.py",
]
model = dict(data_preprocessor=dict(size=(128, 64), augmentations=dict(crop=dict(padding=5), erase=None)))
train_dataloader = dict(batch_size=64, sampler=dict(images_per_identity=4, steps_per_epoch=250))
train_cfg = dict(max_epochs=4)
optim_wrapper = dict(paramwise_cfg=dict(lr_mult=dict(classifier=10.0)))
param_scheduler = dict(warmup=0.1)
