import base64
import tracemalloc

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgcn_jax.errors import DgcnError
from dgcn_jax.readers.features.reading import read_features
from dgcn_jax.readers.features.region_checks import MAX_IMAGE_BYTES, MAX_REGIONS


def image(regions, width=7, seed=0):
    random = np.random.default_rng(seed)
    corners = np.sort(random.uniform(0, 400, (regions, 2, 2)), axis=1).reshape(regions, 4)
    return random.normal(size=(regions, width)).astype("f4"), corners.astype("f4")


DATA = {"12": image(3), "7": image(5, seed=1), "my café": image(1, seed=2)}
FEATURES, BOXES = DATA["12"]


def row(key, features, boxes):
    arrays = [base64.b64encode(array.astype("<f4").tobytes()) for array in (boxes, features)]
    return b"\t".join([f"{key}\t640\t480\t{len(features)}".encode(), *arrays]) + b"\r\n"


def write_tsv(folder, data):
    (folder / "features").write_bytes(b"".join(row(key, *arrays) for key, arrays in data.items()))
    return folder / "features"


def write_tsv_parts(folder, data):
    for number, (key, arrays) in enumerate(data.items()):
        (folder / f"train.tsv.{number}").write_bytes(row(key, *arrays))
    (folder / "._train.tsv.0").write_bytes(b"\0\5")
    (folder / "README.txt").write_text("notes")
    return folder


def write_hdf5(folder, data):
    with h5py.File(folder / "detections", "w") as file:
        for key, (features, boxes) in data.items():
            file[f"{key}_features"], file[f"{key}_boxes"] = features[::-1], boxes[::-1]
            rising = np.linspace(0.5, 0.9, len(features))
            file[f"{key}_cls_prob"] = np.stack([1 - rising, rising], axis=1)
    return folder / "detections"


def write_folders(folder, data):
    for name in ("bu_att", "bu_box"):
        (folder / name).mkdir(exist_ok=True)
    for number, (key, (features, boxes)) in enumerate(data.items()):
        name = ("feat", "z", "features")[number % 3]
        np.savez_compressed(folder / "bu_att" / f"{key}.npz", **{name: features})
        np.save(folder / "bu_box" / f"{key}.npy", boxes)
    return folder / "bu_att"


every_format = pytest.mark.parametrize(
    "write", [write_tsv, write_tsv_parts, write_hdf5, write_folders]
)


def load(*paths, boxes=()):
    """Each entry's regions, or its error message."""
    loaded = {}
    for entry in read_features(paths, boxes):
        try:
            loaded[entry.key] = entry.load()
        except DgcnError as error:
            loaded[entry.key] = str(error)
    return loaded


@every_format
def test_every_format_reads_the_same(tmp_path, write):
    loaded = load(write(tmp_path, DATA))
    assert loaded.keys() == DATA.keys()
    for key, (features, boxes) in DATA.items():
        np.testing.assert_array_equal(loaded[key].features, features)
        np.testing.assert_array_equal(loaded[key].boxes, boxes)
        assert loaded[key].size == ((640, 480) if write in (write_tsv, write_tsv_parts) else None)


@every_format
def test_stamps_follow_each_entry_s_content(tmp_path, write):
    def stamps(data):
        return {entry.key: entry.stamp for entry in read_features([write(tmp_path, data)])}

    before = stamps(DATA)
    for edited in [(FEATURES + 1, BOXES), (FEATURES, BOXES + 1)]:
        after = stamps(DATA | {"12": edited})
        assert [key for key in DATA if before[key] != after[key]] == ["12"]


@pytest.mark.parametrize("write", [write_tsv, write_hdf5, write_folders])
def test_a_bad_entry_fails_alone(tmp_path, write):
    bad = {
        "NaN": (np.where(FEATURES > 0, np.nan, 0), BOXES),
        "infinity": (FEATURES, BOXES * np.inf),
        "float16": (FEATURES - 1e5, BOXES),
        "no regions": image(0),
        "limit": image(MAX_REGIONS + 1),
        "boxes of shape": (FEATURES, BOXES[:, :3]),
        "ends before it starts": (FEATURES, BOXES[:, [2, 3, 0, 1]]),
    }
    data = {str(number): arrays for number, arrays in enumerate(bad.values())}
    loaded = load(write(tmp_path, data | {"good": image(MAX_REGIONS)}))
    for number, message in enumerate(bad):
        assert message in loaded[str(number)] and str(tmp_path) in loaded[str(number)]
    assert loaded["good"].features.shape == (MAX_REGIONS, 7)


def test_a_cut_row_names_its_line_and_the_later_copy_is_read(tmp_path):
    whole, path = row("12", FEATURES, BOXES), tmp_path / "a.tsv"
    for length in range(2, len(whole) - 2):
        path.write_bytes(whole[:length] + b"\n" + whole)
        cut, good = read_features([path])
        assert (cut.key, good.key, good.origin) == ("12", "12", f"{path} line 2")
        try:
            # A cut at a whole number of columns shows only in the width.
            assert cut.load().features.shape[1] < good.load().features.shape[1]
        except DgcnError as error:
            assert f"{path} line 1" in str(error)


def test_tsv_as_other_scripts_write_it(tmp_path):
    fields = row("12", FEATURES, BOXES).split()
    python3 = b"\t".join([*fields[:4], *(b"b'%s'" % field for field in fields[4:])])
    header = b"\xef\xbb\xbfimage_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\n"
    (tmp_path / "a.tsv").write_bytes(header + python3 + b"\t\r\r\n\n")
    (regions,) = load(tmp_path).values()
    np.testing.assert_array_equal(regions.features, FEATURES)


def test_tsv_memory_is_flat(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_bytes(row("1", *image(36, 2048)) * 60)
    tracemalloc.start()
    widths = [entry.load().features.shape[1] for entry in read_features([path])]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert widths == [2048] * 60
    assert peak < path.stat().st_size / 3


def test_an_endless_line_is_refused(tmp_path):
    with (tmp_path / "a.tsv").open("wb") as file:
        file.write(row("1", FEATURES, BOXES))
        file.truncate(2 * MAX_IMAGE_BYTES)
    with pytest.raises(DgcnError, match="line 2 is over the limit"):
        load(tmp_path)


def test_hdf5_without_boxes_and_with_unreadable_entries(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["1_features"], file["2_features"] = FEATURES, "text"
        file.create_dataset("3_features", (10**6, 10**6), "f4", chunks=True)
        file["4_features"], file["4_cls_prob"] = FEATURES, np.ones((2, 5))
        file["5_features"] = h5py.SoftLink("/absent")
    loaded = load(tmp_path)
    assert loaded["1"].boxes is None
    assert "not an array of numbers" in loaded["2"]
    assert "over the limit" in loaded["3"]
    assert "cls_prob" in loaded["4"]
    assert "damaged" in loaded["5"]


def test_grids_are_flattened_and_pooled_vectors_refused(tmp_path):
    grid = np.arange(24.0).reshape(2, 3, 4)
    np.savez(tmp_path / "1.npz", feat=grid)
    np.save(tmp_path / "2.npy", np.ones(4))
    np.savez(tmp_path / "3.npz", other=grid)
    loaded = load(tmp_path)
    np.testing.assert_array_equal(loaded["1"].features, grid.reshape(6, 4))
    assert loaded["1"].boxes is None
    assert "_fc" in loaded["2"] and "['other']" in loaded["3"]


def test_boxes_from_a_named_folder(tmp_path):
    features = write_folders(tmp_path, DATA)
    boxes = (tmp_path / "bu_box").rename(tmp_path / "elsewhere")
    (boxes / "7.npy").unlink()
    loaded = load(features, boxes=[boxes])
    np.testing.assert_array_equal(loaded["12"].boxes, BOXES)
    assert "7.npy does not exist" in loaded["7"]


def test_nothing_is_unpickled(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.savez(tmp_path / "1.npz", feat=np.array([[Trap()]]))
    np.save(tmp_path / "2.npy", np.array([[Trap()]]))
    assert ["not an array of numbers" in error for error in load(tmp_path).values()] == [True] * 2
    assert not (tmp_path / "unpickled").exists()


@given(st.integers(0, 1000), st.integers(0, 255), st.booleans())
def test_a_damaged_npz_is_never_misread(tmp_path_factory, position, byte, cut):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    np.savez_compressed(path, feat=FEATURES)
    content = bytearray(path.read_bytes())
    position %= len(content)
    content[position] = byte
    path.write_bytes(content[:position] if cut else content)
    result = load(path)["damaged"]
    assert str(path) in result if isinstance(result, str) else (result.features == FEATURES).all()


def test_paths_are_checked_before_the_first_entry(tmp_path):
    good, hdf5 = write_tsv(tmp_path, DATA), write_hdf5(tmp_path, DATA)
    write_folders(tmp_path, DATA)
    files = {"empty": b"", "csv": b"image,caption\n", "zip": b"PK\3\4"}
    for name, content in (files | {"cut": hdf5.read_bytes()[:900]}).items():
        (tmp_path / name).write_bytes(content)
    h5py.File(tmp_path / "other", "w").close()
    for name, message in {
        "absent.npz": "does not exist",
        ".": "no feature files",
        "empty": "is empty",
        "csv": "no feature format",
        "zip": "Unpack",
        "cut": "cut short",
        "other": "<id>_features",
        "bu_box": "Give bu_att",
    }.items():
        with pytest.raises(DgcnError, match=message):
            read_features([good, tmp_path / name])
    for boxes, message in {"absent": "not a folder", "bu_box": "hold their own"}.items():
        with pytest.raises(DgcnError, match=f"`boxes.*{message}"):
            read_features([good], [tmp_path / boxes])


def test_published_rows(real_data):
    loaded = load(real_data / "bottom-up")
    assert len(loaded) == 10
    for regions in loaded.values():
        assert regions.features.shape == (36, 2048)
        assert (regions.boxes[:, 2:] <= regions.size).all()
