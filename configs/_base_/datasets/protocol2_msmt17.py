_base_ = "default_loaders.py"
train_dataloader = dict(
    dataset=dict(datasets=[dict(type="Market1501"), dict(type="DukeMTMCReID"), dict(type="CUHK03")])
)
test_dataloader = dict(dataset=dict(datasets=[dict(type="MSMT17")]))
