_base_ = "default_loaders.py"
train_dataloader = dict(dataset=dict(datasets=[dict(type="Market1501"), dict(type="CUHK03", split="all")]))
test_dataloader = dict(dataset=dict(datasets=[dict(type="VIPeR"), dict(type="PRID2011"), dict(type="GRID")]))
