import pytest
from mmengine.config import Config

from ams_mm.config import apply_data_section, load_config
from ams_mm.config.data_section import BENCHMARK_TYPES, build_dataset_config, build_dataset_spec
from ams_mm.errors import InputError
from ams_mm.parsers.catalog import BENCHMARKS
from ams_mm.registry import DATASETS


@pytest.fixture
def write_config(tmp_path):
    def write_file(text, base="recipes/quick"):
        (tmp_path / "mine.py").write_text(f'_base_ = "{{{{$AMS_CONFIGS:}}}}/{base}.py"\n{text}')
        return tmp_path / "mine.py"

    return write_file


def test_a_config_elsewhere_inherits_a_builtin_one(write_config):
    path = write_config("train_cfg = dict(max_epochs=1)")
    assert Config.fromfile(path).train_dataloader.batch_size == 64
    assert (load_config(path).train_cfg.max_epochs, load_config(path).work_dir) == (1, "work_dirs/mine")


@pytest.mark.parametrize(
    "key", ["train_dataloder.batch_size", "train_dataloader.batchsize", "data.target", "amp.x", "auto_scale_lr.enabled"]
)
def test_a_misspelled_override_is_refused(key):
    with pytest.raises(InputError, match=f"--cfg-options {key}: the config has no setting"):
        load_config("demo", {key: 1})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train_dataloder = dict(batch_size=8)", "sets train_dataloder, .* Did you mean train_dataloader"),
        ("seed = 3  # the seed\nrandomness = dict(seed=4)", "sets seed, which nothing reads"),
        ('"""Sets max_epochs."""\nmax_epochs = 3', "sets max_epochs, which nothing reads"),
    ],
)
def test_a_top_level_key_that_nothing_reads_is_refused(write_config, text, message):
    with pytest.raises(InputError, match=message):
        load_config(write_config(text))


def test_a_helper_variable_is_accepted(write_config):
    cfg = load_config(write_config("epochs = 3\ntrain_cfg = dict(max_epochs=epochs)\n_note = 1"))
    assert cfg.train_cfg.max_epochs == 3


def test_an_unknown_config_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean recipes/quick"):
        load_config("recipe/quick")


def test_the_data_section_becomes_dataset_configs_and_keeps_the_inherited_split(write_config):
    data = 'data = dict(sources=["msmt17", "cuhk03:use=train,variant=labeled"], targets=["a.csv"], root="r", holdout=4)'
    cfg = apply_data_section(load_config(write_config(data, "ams_protocol1")))
    train, val, test = (cfg[f"{stage}_dataloader"].dataset for stage in ("train", "val", "test"))
    assert train.datasets == [dict(type="MSMT17"), dict(type="CUHK03", split="train", variant="labeled")]
    assert (train.use, train.holdout, train.data_root) == ("all", 4, "r")
    assert val == {**train, "type": "HoldoutDataset"}
    assert [(dataset.type, dataset.data_root) for dataset in test.datasets] == [("CustomReIDDataset", "a.csv")]
    assert "data" not in cfg


def test_an_unknown_key_of_the_data_section_is_refused(write_config):
    with pytest.raises(InputError, match=r"data\.source, .* Did you mean sources"):
        apply_data_section(load_config(write_config('data = dict(source=["a"])')))


@pytest.mark.parametrize("spec", ["viper", "demo_a", "crops/a.csv", dict(name="cuhk03", use="all", variant="labeled")])
def test_specs_round_trip(spec):
    assert build_dataset_spec(build_dataset_config(spec)) == spec


def test_every_benchmark_has_a_registered_dataset():
    assert {name: DATASETS.get(BENCHMARK_TYPES[name]).BENCHMARK_NAME for name in BENCHMARKS} == {
        n: n for n in BENCHMARKS
    }


def test_a_config_dumped_by_the_first_release_names_its_replacement():
    cfg = Config(dict(data=dict(sources=["demo_a"]), train_dataloader=dict(batch_size=16)))
    with pytest.raises(InputError, match=r"train_dataloader has no dataset.*ams test MODEL"):
        apply_data_section(cfg)
