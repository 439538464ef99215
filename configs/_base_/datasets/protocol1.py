_base_ = "default_loaders.py"
train_dataloader = dict(
    dataset=dict(
        datasets=[
            dict(type="CUHK02"),
            dict(type="CUHK03"),
            dict(type="Market1501"),
            dict(type="DukeMTMCReID"),
            dict(type="CUHKSYSU"),
        ],
        use="all",
    )
)
test_dataloader = dict(
    dataset=dict(datasets=[dict(type="VIPeR"), dict(type="PRID2011"), dict(type="GRID"), dict(type="ILIDS")])
)
