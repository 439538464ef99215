_base_ = "default_loaders.py"
train_dataloader = dict(dataset=dict(datasets=[dict(type="DukeMTMCReID"), dict(type="CUHK03"), dict(type="MSMT17")]))
test_dataloader = dict(dataset=dict(datasets=[dict(type="Market1501")]))
