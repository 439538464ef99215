"""DINOv2-small with AMS: the best recipe for half an hour on two CPU cores."""

_base_ = [
    "../_base_/models/dinov2_small_ams.py",
    "../_base_/datasets/market1501_cuhk03_to_small.py",
    "../_base_/schedules/transformer.py",
    "../_base_/default_runtime.py",
]
train_dataloader = dict(
    batch_size=64, sampler=dict(images_per_identity=2, steps_per_epoch=250, one_source=True, across_cameras=True)
)
train_cfg = dict(max_epochs=5)
compile = "cpu"
