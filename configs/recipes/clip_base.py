"""recipes/best on OpenAI's CLIP ViT-B/16."""

_base_ = "best.py"
model = dict(
    data_preprocessor=dict(size=(288, 112), mean=(122.771, 116.746, 104.094), std=(68.501, 66.632, 70.323)),
    backbone=dict(name="vit_base_patch16_clip_quickgelu_224"),
    pretrained=(
        "timm/vit_base_patch16_clip_224.openai@977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d:open_clip_model.safetensors"
    ),
)
