model = dict(
    type="ReIDModel",
    data_preprocessor=dict(
        type="ReIDPreprocessor",
        size=(384, 128),
        augmentations=dict(
            flip=dict(type="RandomFlip"),
            crop=dict(type="PadAndCrop", padding=10),
            jitter=dict(type="ColourJitter"),
            erase=dict(type="RandomErase", probability=0.5),
        ),
    ),
    backbone=dict(type="mmpretrain.ResNet", depth=50, strides=(1, 2, 2, 1)),
    pretrained="timm/resnet50.tv_in1k@78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
    plugins=dict(ams=dict(type="AMS", after=("layer1", "layer2", "layer3"), groups=64)),
    neck=dict(type="GeM", p=3.0),
    head=dict(
        type="BNNeckHead",
        identity_loss=dict(type="IdentityLoss", smoothing=0.1),
        metric_losses=dict(triplet=dict(type="TripletLoss", margin=0.3)),
    ),
    flip_average=False,
)
