"""The run that wrote fixtures/model-vit-v1.safetensors."""

_base_ = "../../configs/recipes/best_quick.py"
data = dict(sources=["demo_a", "demo_b"], targets=["demo_unseen"])
model = dict(
    data_preprocessor=dict(size=(32, 16), augmentations=dict(crop=dict(padding=2))),
    backbone=dict(name="test_vit"),
    pretrained=None,
    plugins=dict(ams=dict(after=("vit.blocks.1", "vit.blocks.3"))),
)
train_dataloader = dict(batch_size=16, sampler=dict(steps_per_epoch=4))
train_cfg = dict(max_epochs=1)
amp = False
compile = False
