import torch
from mmengine.hooks import Hook

from ams_mm.registry import HOOKS


@HOOKS.register_module()
class FreezeNormsHook(Hook):
    def before_train_iter(self, runner, **_):
        runner.model.eval()


@HOOKS.register_module()
class SaveRankStateHook(Hook):
    def after_train(self, runner):
        if runner.distributed:
            state = dict(
                weights=runner.model.state_dict(), gradient_as_bucket_view=runner.model.gradient_as_bucket_view
            )
            torch.save(state, f"{runner.work_dir}/rank_{runner.rank}.pt")
