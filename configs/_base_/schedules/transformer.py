_base_ = "paper.py"
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=2.2e-4, weight_decay=0.05),
    paramwise_cfg=dict(lr_mult=dict(classifier=5.0, plugins=5.0, strength=23.0), layer_decay=0.78, decay_vectors=False),
)
param_scheduler = dict(warmup=0.1, start=0.01, floor=0.01)
