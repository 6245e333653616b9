import gzip

import numpy as np
import pytest

import primlib as pl
from primlib import nn
from primlib.nn.idx import TYPES

IMAGES = np.arange(24, dtype="u1").reshape(2, 3, 4)


def idx(array):
    code = next(code for code, name in TYPES.items() if np.dtype(name).name == array.dtype.name)
    return (
        bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(TYPES[code]).tobytes()
    )


@pytest.mark.parametrize(
    "encode", [bytes, gzip.compress, lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])]
)
def test_plain_and_gzip_under_any_name(tmp_path, encode):
    (path := tmp_path / "images.gz").write_bytes(encode(bytes.fromhex("0000 0b02 00000001 00000002 0102 fffe")))
    np.testing.assert_array_equal(nn.read_idx(path), np.int16([[258, -2]]), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "f4", "f8"])
def test_types(tmp_path, dtype):
    (path := tmp_path / "images").write_bytes(idx(IMAGES.astype(dtype)))
    np.testing.assert_array_equal(nn.read_idx(str(path)), IMAGES.astype(dtype), strict=True)


@pytest.mark.parametrize(
    "data, message",
    [
        (b"", "truncated: it has 0 of the 4 bytes of its magic number"),
        (idx(IMAGES)[:10], "truncated: it has 6 of the 12 bytes of its dims"),
        (idx(IMAGES)[:-1], r"truncated: it has 23 of the 24 bytes of the data of dims \(2, 3, 4\)"),
        (gzip.compress(idx(IMAGES)[:-1]), "truncated: it has 23 of the 24"),
        (gzip.compress(idx(IMAGES))[:-3], "gzip stream ends early"),
        (gzip.compress(idx(IMAGES))[:-8] + bytes(8), "damaged gzip stream: CRC"),
        (idx(IMAGES) + b"\0", "goes on past the 24 bytes"),
        (b"<html>", "not an IDX file: it starts with 3c 68 74 6d"),
        (bytes([0, 0, 8, 0]), "has 0 dims"),
        (bytes([0, 0, 8, 2]) + b"\xff" * 8, "the limit is"),
    ],
    ids=range(10),
)
def test_faults_are_named(tmp_path, data, message):
    (path := tmp_path / "images").write_bytes(data)
    with pytest.raises(pl.InvalidArgument, match=f"images .*{message}"):
        nn.read_idx(path)


@pytest.mark.parametrize(
    "images, labels, message",
    [
        (IMAGES, IMAGES[0, 0], "has 2 images, but .*labels has 4 labels"),
        (IMAGES[:, 0, 0], IMAGES, "Is it a file of labels"),
        (IMAGES, IMAGES, "integers in one dim"),
    ],
)
def test_mismatched_pairs(tmp_path, images, labels, message):
    (tmp_path / "images").write_bytes(idx(images))
    (tmp_path / "labels").write_bytes(idx(labels))
    with pytest.raises(pl.InvalidArgument, match=message):
        nn.read_idx_pair(tmp_path / "images", tmp_path / "labels")
