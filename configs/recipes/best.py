"""DINOv2-base with AMS, for a few minutes on one GPU."""

_base_ = "best_quick.py"
model = dict(
    data_preprocessor=dict(size=(252, 98), augmentations=dict(crop=dict(padding=9))),
    backbone=dict(name="vit_base_patch14_dinov2", drop_path=0.1),
    pretrained="timm/vit_base_patch14_dinov2.lvd142m@4685c99dabffe5affac90bd99dbffd25801ae58d",
)
train_dataloader = dict(batch_size=192)
train_cfg = dict(max_epochs=8)
optim_wrapper = dict(optimizer=dict(lr=1.5e-4), paramwise_cfg=dict(lr_mult=dict(classifier=7.0), layer_decay=0.8))
