default_scope = "ams_mm"
runner_type = "ams_mm.ReIDRunner"
work_dir = "work_dirs/default"  # the ams commands replace it by work_dirs/CONFIG
load_from = None  # a model.safetensors to fine-tune
resume = False
launcher = "none"
randomness = dict(seed=0, deterministic=False)
amp = True  # bf16 where the hardware has it, fp16 on older GPUs
compile = False  # torch.compile for the backbone's blocks in training: True, False, or "cpu" for CPUs only
sync_bn = "torch"  # with several GPUs
test_untrained = False  # also score the initial weights

default_hooks = dict(
    setup=dict(type="ReIDSetupHook"),
    step_seed=dict(type="StepSeedHook"),
    runtime_info=dict(type="DeferredRuntimeInfoHook"),
    timer=dict(type="IterTimerHook"),
    sampler_seed=dict(type="DistSamplerSeedHook"),
    sync_buffers=dict(type="SyncBuffersHook"),
    logger=dict(type="LoggerHook", interval=50, ignore_last=False, log_metric_by_epoch=False),
    param_scheduler=dict(type="ParamSchedulerHook"),
    checkpoint=dict(type="SafeCheckpointHook"),
    model_file=dict(type="ModelFileHook"),
)
custom_hooks = []
env_cfg = dict(
    cudnn_benchmark=True,
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl", timeout=1800),  # gloo replaces nccl on CPUs
)
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
log_processor = dict(type="ReIDLogProcessor", window_size=50, num_digits=3)
log_level = "INFO"
