train_cfg = dict(type="ResumableLoop", max_epochs=60, val_interval=1)
optim_wrapper = dict(
    constructor="GroupedConstructor",
    optimizer=dict(type="Adam", lr=3.5e-4, weight_decay=5e-4, fused=True),
    paramwise_cfg=dict(lr_mult=dict(classifier=1.0), layer_decay=1.0, decay_vectors=True),
    accumulative_counts=1,
)
param_scheduler = dict(type="WarmupCosineLR", by_epoch=False, warmup=10 / 60, start=0.1, floor=7.7e-7 / 3.5e-4)
