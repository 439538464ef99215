"""A small AMS model on generated pedestrians; needs no download and takes a few minutes on two cores."""

_base_ = [
    "_base_/models/resnet50_ams.py",
    "_base_/datasets/demo.py",
    "_base_/schedules/paper.py",
    "_base_/default_runtime.py",
]
model = dict(
    data_preprocessor=dict(size=(64, 32), augmentations=dict(crop=dict(padding=3), erase=None)),
    backbone=dict(depth=18, stem_channels=32, base_channels=32, strides=(1, 2, 1, 1), zero_init_residual=False),
    pretrained=None,
    plugins=dict(ams=dict(after=("layer1", "layer2"), groups=8)),
)
train_dataloader = dict(batch_size=64, sampler=dict(images_per_identity=4, steps_per_epoch=100))
train_cfg = dict(max_epochs=6)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
test_untrained = True
