_base_ = "default_loaders.py"
train_dataloader = dict(
    dataset=dict(
        datasets=[
            dict(type="SyntheticReIDDataset", domain="demo_a"),
            dict(type="SyntheticReIDDataset", domain="demo_b"),
            dict(type="SyntheticReIDDataset", domain="demo_c"),
        ]
    )
)
test_dataloader = dict(dataset=dict(datasets=[dict(type="SyntheticReIDDataset", domain="demo_unseen")]))
