"""Miniature generated copies of the ten benchmarks, in their real layouts. No two images have the same bytes."""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

MARKET_DIRECTORIES = dict(train="bounding_box_train", query="query", gallery="bounding_box_test")


def write_benchmark(name, root, identity_count=8, form=None):
    """Write ``name`` under the data root ``root`` and return its directory.

    A large set gets ``identity_count`` identities each for training and test; a source-only or small set gets twice
    that in all (CUHK02: that in each of its five pairs). ``form`` selects another of the set's layouts.
    """
    return WRITERS[name](Path(root), identity_count, *([form] if form else []))


def generate_pixels(key, identity=None, size=(32, 16)):
    """Return noise seeded by ``key``, over two colors seeded by ``identity``."""
    noise = np.random.default_rng(zlib.crc32(str(key).encode())).integers(0, 48, (*size, 3))
    colors = np.random.default_rng(zlib.crc32(str(identity or key).encode())).integers(0, 208, (2, 1, 3))
    return (noise + colors.repeat(size[0] // 2, axis=0)).astype(np.uint8)


def write_image(path, identity=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(generate_pixels("/".join(path.parts[-5:]), identity)).save(path)
    return path


def create_empty_files(directory, names):
    """Create empty files, which suffice for listing, and return ``directory``."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return directory


def iter_samples(identity_count, cameras=(1, 2)):
    """Yield (split, identity from 1, camera, sample): four images an identity, with one query a test camera."""
    for identity in range(1, 2 * identity_count + 1):
        for camera in cameras:
            for sample in (1, 2):
                yield (
                    "train" if identity <= identity_count else ("query", "gallery")[sample - 1],
                    identity,
                    camera,
                    sample,
                )


def _write_market_directories(directory, identity_count, name, cameras=(1, 2), first_number=None):
    """``first_number`` numbers both the training and the test identities from that value."""
    for split, identity, camera, sample in iter_samples(identity_count, cameras):
        number = identity if first_number is None else (identity - 1) % identity_count + first_number
        write_image(
            directory / MARKET_DIRECTORIES[split] / name.format(number, camera, sample), (directory.name, identity)
        )
    return directory


def _write_market(root, identity_count, form="Market-1501-v15.09.15"):
    directory = _write_market_directories(root / form, identity_count, "{:04d}_c{}s1_{:06d}_00.jpg")
    for name in ("-1_c1s1_000001_00.jpg", "0000_c1s1_000001_00.jpg", "0000_c2s1_000001_00.jpg.jpg"):
        write_image(directory / "bounding_box_test" / name)
    write_image(directory / "gt_bbox" / "0001_c1s1_000009_00.jpg")
    for frame in range(3):
        write_image(directory / "images" / f"-1_c1s1_{frame:06d}_05.jpg")
    return directory


def _write_duke(root, identity_count, form="DukeMTMC-reID"):
    return _write_market_directories(root / form, identity_count, "{:04d}_c{}_f{:07d}.jpg", cameras=(2, 8))


def _write_cuhk02(root, identity_count, form="cuhk02/Dataset"):
    for pair in range(1, 6):
        for identity in range(1, identity_count + 1):
            for camera in (1, 2):
                write_image(
                    root / form / f"P{pair}/cam{camera}/{identity:03d}_{camera:05d}.png", ("02", pair, identity)
                )
    return root / form


def _write_cuhk03(root, identity_count, form="directories"):
    if form == "directories":
        _write_market_directories(root / "cuhk03-np/labeled", identity_count, "{:04d}_c{}_{}.png", first_number=1)
        return _write_market_directories(
            root / "cuhk03-np/detected", identity_count, "{:04d}_c{}_{}.png", first_number=1
        )
    if form == "merged":
        directory = root / "cuhk03_release"
        for _, identity, camera, sample in iter_samples(identity_count):
            write_image(directory / f"images/{identity - 1:08d}_{camera - 1:02d}_{sample:04d}.jpg", ("03", identity))
        test_identities = list(range(identity_count, 2 * identity_count))
        (directory / "splits.json").write_text(
            json.dumps([dict(trainval=list(range(identity_count)), query=test_identities, gallery=test_identities)])
        )
        return directory
    directory = root / "cuhk03"
    cells = {
        (1 + identity % 2, (identity + 1) // 2, camera, 5 * camera - 5 + sample): split
        for split, identity, camera, sample in iter_samples(identity_count)
    }
    splits = {"{}_{:03d}_{}_{:02d}.png".format(*cell): split for cell, split in sorted(cells.items())}
    directory.mkdir(parents=True, exist_ok=True)
    for variant in ("detected", "labeled"):
        indices = {
            f"{split}_idx": np.array(
                [[i] for i, image_split in enumerate(splits.values(), 1) if image_split == split], np.uint16
            )
            for split in MARKET_DIRECTORIES
        }
        names = np.array([[name] for name in splits], object)
        savemat(directory / f"cuhk03_new_protocol_config_{variant}.mat", dict(filelist=names, **indices))
        for name in splits if form == "extracted" else ():
            write_image(directory / f"images_{variant}" / name, name[:5])
    if form == "mat":
        _write_cuhk03_archive(directory / "cuhk03_release/cuhk-03.mat", cells, identity_count)
    return directory


def _write_cuhk03_archive(file, cells, rows):
    """MATLAB 7.3: tables of references, every array with its axes reversed, and an empty cell as two zeros."""
    import h5py

    file.parent.mkdir()
    with h5py.File(file, "w") as content:
        empty = content.create_dataset("#refs#/empty", data=np.zeros(2, np.uint64)).ref
        for variant in ("detected", "labeled"):
            tables = np.full((2, 10, rows), empty, h5py.ref_dtype)
            for pair, row, _, column in cells:
                crop = generate_pixels((variant, pair, row, column)).T
                stored = content.create_dataset(f"#refs#/{variant}{pair}_{row}_{column}", data=crop)
                tables[pair - 1, column - 1, row - 1] = stored.ref
            refs = [content.create_dataset(f"#refs#/{variant}{i}", data=table).ref for i, table in enumerate(tables)]
            content.create_dataset(variant, data=np.array([refs], h5py.ref_dtype))


def _write_cuhk_sysu(root, identity_count, form="torchreid"):
    name = dict(
        torchreid="cuhksysu/cropped_images/p{0}_s{1}_{2}.jpg",
        fastreid="cuhk_sysu/cropped_images/p{0}_s{1}_{2}.jpg",
        metabin="CUHK-SYSU/cropped_image/p{0:05d}_n{2:02d}_s{1:05d}_hard0.png",
        bau="CUHK-SYSU/bounding_box_train/{0}_c0s{1}_{2}.jpg",
    )[form]
    for identity in range(1, 2 * identity_count + 1):
        for sample in (1, 2):
            file = write_image(root / name.format(identity, 10 * identity + sample, sample), ("sysu", identity))
    return file.parents[1]


def _write_msmt17(root, identity_count, form="V1"):
    if form in ("repacked", "flat"):
        name = "{:04d}_c{}_{:04d}.jpg" if form == "repacked" else "{0:04d}_{2:03d}_{1:02d}_0303noon_0015_0.jpg"
        return _write_market_directories(root / "MSMT17", identity_count, name, cameras=(1, 15), first_number=0)
    directory = root / f"MSMT17_{form}"
    lists = dict(train=[], val=[], query=[], gallery=[])
    for split, identity, camera, sample in iter_samples(identity_count, cameras=(1, 15)):
        number, side = (identity - 1) % identity_count, "train" if split == "train" else "test"
        name = f"{number:04d}/{number:04d}_{sample:03d}_{camera:02d}_0303morning_0015_0{'_ex' * (sample - 1)}.jpg"
        write_image(directory / (side if form == "V1" else f"mask_{side}_v2") / name, ("msmt", identity))
        lists["val" if split == "train" and (camera, sample) == (1, 2) else split].append(f"{name} {number}\n")
    for split, lines in lists.items():
        (directory / f"list_{split}.txt").write_text("".join(lines))
    return directory


def _write_viper(root, identity_count, form="VIPeR"):
    numbers = range(0, 6 * identity_count, 3)
    if form == "metabin":
        for trial in range(1, 11):
            for position, identity in enumerate(numbers):
                for camera in (1, 2):
                    split = "train" if (position + trial) % 2 else ("query", "gallery")[camera - 1]
                    write_image(
                        root / f"viper/split_{trial}a/{split}/p{identity:03d}_c{camera}_d045.png", ("v", identity)
                    )
        return root / "viper"
    for identity in numbers:
        for camera, angle in (("a", 45), ("b", 180)):
            write_image(root / form / f"cam_{camera}/{identity:03d}_{angle}.bmp", ("viper", identity))
    return root / form


def _write_prid(root, identity_count, form="prid_2011"):
    for camera, unshared_count in (("a", 2), ("b", 3)):
        for number in (*range(1, 2 * identity_count + 1), *range(201, 201 + unshared_count)):
            identity = ("prid", number, camera if number > 200 else "")
            write_image(root / form / f"single_shot/cam_{camera}/person_{number:04d}.png", identity)
    write_image(root / form / "multi_shot/cam_a/person_0001/0001.png")
    return root / form


def _write_grid(root, identity_count, form="underground_reid"):
    """Official split k trains on ``identity_count`` consecutive numbers from k + 1, cyclically."""
    directory = root / form
    for identity in range(1, 2 * identity_count + 1):
        for subdirectory, camera in (("probe", 1), ("gallery", 2 + identity % 2)):
            write_image(
                directory / subdirectory / f"{identity:04d}_{camera}_25008_169_19_94_224.jpeg", ("grid", identity)
            )
    for frame in range(3):
        write_image(directory / "gallery" / f"0000_1_{frame}_101_16_87_246.jpeg")
    cells = np.empty((1, 10), object)
    for trial in range(10):
        train_identities = (np.arange(identity_count) + trial) % (2 * identity_count) + 1
        cells[0, trial] = dict(first=[0], second=[0], third=train_identities.astype(np.uint8))
    savemat(directory / "features_and_partitions.mat", dict(trainIdxAll=cells))
    return directory


def _write_ilids(root, identity_count, form="i-LIDS_Pedestrian/Persons"):
    for identity in range(1, 2 * identity_count + 1):
        for sample in range(1, 3 + identity % 2):
            write_image(root / form / f"{identity:04d}{sample:03d}.jpg", ("ilids", identity))
    return (root / form).parent


WRITERS = dict(
    market1501=_write_market,
    dukemtmc=_write_duke,
    cuhk02=_write_cuhk02,
    cuhk03=_write_cuhk03,
    cuhk_sysu=_write_cuhk_sysu,
    msmt17=_write_msmt17,
    viper=_write_viper,
    prid=_write_prid,
    grid=_write_grid,
    ilids=_write_ilids,
)
