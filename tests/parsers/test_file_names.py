import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ams_mm.errors import InputError
from ams_mm.parsers.benchmarks import cuhk02, cuhk03, cuhk_sysu, grid, ilids, msmt17, prid, viper
from ams_mm.parsers.benchmarks.file_names import MARKET_FORMAT

TEMPLATES = [
    (MARKET_FORMAT, "{id:04d}_c{camera}s1_000151_00.jpg"),
    (MARKET_FORMAT, "{id}_c{camera}_f0046985.JPG"),
    (msmt17.NAME_FORMAT, "{id:04d}_007_{camera:02d}_0303morning_0015_0_ex.jpg"),
    (msmt17.NAME_FORMAT, "{id:04d}_c{camera}_0012.jpg"),
    (grid.NAME_FORMAT, "{id:04d}_{camera}_25008_169_19_94_224.jpeg"),
    (cuhk03.MERGED_FORMAT, "{id:08d}_{camera:02d}_0003.jpg"),
    (cuhk02.NAME_FORMAT, "{id:03d}_00005.png"),
    (cuhk_sysu.NAME_FORMAT, "p{id}_s16929_1.jpg"),
    (cuhk_sysu.NAME_FORMAT, "p{id:05d}_n01_s16929_hard0.png"),
    (viper.NAME_FORMAT, "{id:03d}_45.bmp"),
    (prid.NAME_FORMAT, "person_{id:04d}.png"),
    (ilids.NAME_FORMAT, "{id:04d}002.jpg"),
]


@pytest.mark.parametrize("name_format, template", TEMPLATES)
@given(id=st.integers(0, 9999), camera=st.integers(0, 99), parent=st.sampled_from(["run1_c2", "0007_c1"]) | st.text())
def test_a_name_yields_its_numbers_under_any_parent(name_format, template, id, camera, parent):
    (record,) = name_format.parse_paths([parent + os.sep + template.format(id=id, camera=camera)])
    assert int(record.identity) == id
    assert int(record.camera) == camera if "camera" in template else record.camera == ""


@pytest.mark.parametrize("name_format, template", TEMPLATES)
@given(prefix=st.text("_cs-.²٣ ", min_size=1))
def test_a_name_is_refused_only_with_an_invalid_prefix(name_format, template, prefix):
    name = template.format(id=7, camera=1)
    assert [record.identity for record in name_format.parse_paths([name])] == ["0007"]
    with pytest.raises(InputError) as caught:
        name_format.parse_paths([prefix + name])
    assert prefix + name in str(caught.value) and name_format.description in str(caught.value)


def test_junk_is_dropped():
    assert MARKET_FORMAT.parse_paths(["-1_c1s1_000401_03.jpg"]) == []
