"""The run that wrote fixtures/model-v1.safetensors and, after its third step, fixtures/checkpoint-v1.pth."""

_base_ = "../tiny.py"
data = dict(targets=[])
model = dict(
    backbone=dict(stem_channels=2, base_channels=2, num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(1,)),
    plugins=dict(ams=dict(after=("layer2",), groups=2)),
)
train_cfg = dict(max_epochs=1)
default_hooks = dict(checkpoint=dict(steps=3))
