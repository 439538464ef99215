_base_ = "default_loaders.py"
train_dataloader = dict(dataset=dict(datasets=[dict(type="Market1501")]))
test_dataloader = dict(dataset=dict(datasets=[dict(type="CUHK03")]))
