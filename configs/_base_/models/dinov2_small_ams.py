model = dict(
    type="ReIDModel",
    data_preprocessor=dict(
        type="ReIDPreprocessor",
        size=(196, 70),
        augmentations=dict(
            flip=dict(type="RandomFlip"),
            camera=dict(type="CameraStyle"),
            crop=dict(type="PadAndCrop", padding=7),
            jitter=dict(type="ColourJitter"),
        ),
    ),
    backbone=dict(type="TimmViT", name="vit_small_patch14_dinov2"),
    pretrained="timm/vit_small_patch14_dinov2.lvd142m@4610ca143709d58a633b6397a74412c2c3842454",
    plugins=dict(
        ams=dict(type="Blend", after=("vit.blocks.3", "vit.blocks.6"), layer=dict(type="AMS", groups=4), strength=0.3)
    ),
    neck=dict(type="TokenNeck"),
    head=dict(
        type="BNNeckHead",
        identity_loss=dict(type="IdentityLoss", smoothing=0.1),
        metric_losses=dict(
            contrast=dict(type="ContrastiveLoss", temperature=0.07),
            prototype=dict(type="PrototypeLoss", temperature=0.07, momentum=0.5),
        ),
    ),
    flip_average=False,
)
