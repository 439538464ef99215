"""One iteration in which nothing depends on how the batch is sharded."""

_base_ = "../tiny.py"
custom_imports = dict(imports=["tests.engine.distributed_hooks"])
custom_hooks = [dict(type="FreezeNormsHook"), dict(type="SaveRankStateHook")]
data = dict(targets=[])
model = dict(data_preprocessor=dict(augmentations=None))
train_dataloader = dict(batch_size=12, sampler=dict(steps_per_epoch=1))  # one identity's images span both ranks
train_cfg = dict(max_epochs=1)
optim_wrapper = dict(optimizer=dict(weight_decay=0.0))
