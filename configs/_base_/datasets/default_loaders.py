train_dataloader = dict(
    batch_size=128,  # over all processes
    sampler=dict(type="PKSampler", images_per_identity=16, steps_per_epoch=None),
    batch_sampler=dict(type="PKBatchSampler"),
    collate_fn=dict(type="ams_mm.collate_crops"),
    dataset=dict(
        type="MultiSourceDataset",
        datasets=[],
        data_root=None,  # $AMS_DATA_ROOT, or data
        use="train",  # a benchmark gives its training split, or "all" of its images
        pipeline=[dict(type="LoadReIDImage"), dict(type="PackReIDInputs")],
    ),
)
test_dataloader = dict(
    batch_size=None,  # to suit the device
    sampler=dict(type="DefaultSampler", shuffle=False),
    batch_sampler=dict(type="InferenceBatchSampler"),
    collate_fn=dict(type="ams_mm.collate_crops"),
    dataset=dict(
        type="MultiTargetDataset",
        datasets=[],
        data_root=None,
        pipeline=[dict(type="LoadReIDImage"), dict(type="PackReIDInputs")],
    ),
)
test_cfg = dict()
test_evaluator = dict(type="ReIDMetric", rerank=False, debias=False, far=())
