"""IDX files, the format of MNIST and its relatives."""

from __future__ import annotations

import gzip
import math
import zlib
from io import BufferedIOBase

import numpy as np

from primlib.errors import InvalidArgument
from primlib.graph.files import FilePath
from primlib.graph.ir import MAX_DIMS

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MAX_BYTES = 2**32
GZIP_MAGIC = b"\x1f\x8b"
CHUNK = 2**24  # bytes read at once, so that a header's claim alone allocates little


def read_idx(path: FilePath) -> np.ndarray:
    """The array in a plain or gzip-compressed IDX file, whatever its name ends in."""
    with open(path, "rb") as file:
        try:
            is_compressed = file.peek().startswith(GZIP_MAGIC)
            return _parse(gzip.GzipFile(fileobj=file) if is_compressed else file)
        except EOFError:
            raise InvalidArgument(f"{path} is truncated: its gzip stream ends early") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise InvalidArgument(f"{path} has a damaged gzip stream: {error}") from None
        except InvalidArgument as error:
            raise InvalidArgument(f"{path} {error}") from None


def read_idx_pair(images: FilePath, labels: FilePath) -> tuple[np.ndarray, np.ndarray]:
    """The arrays of two files, checked to hold one integer label for each image."""
    x = read_idx(images)
    y = read_idx(labels)
    if x.ndim < 2:
        raise InvalidArgument(f"{images} has dims {x.shape}; images need at least 2. Is it a file of labels?")
    if y.ndim != 1 or y.dtype.kind == "f":
        raise InvalidArgument(f"{labels} holds {y.dtype} of dims {y.shape}; labels need to be integers in one dim")
    if len(x) != len(y):
        raise InvalidArgument(f"{images} has {len(x)} images, but {labels} has {len(y)} labels")
    return x, y


def _parse(file: BufferedIOBase) -> np.ndarray:
    """The array in an IDX stream: two zero bytes, a type, a rank, the dims, and the elements, all big-endian."""
    magic = _read(file, 4, "its magic number")
    type_code, rank = magic[2:]
    if any(magic[:2]) or type_code not in TYPES:
        raise InvalidArgument(f"is not an IDX file: it starts with {magic.hex(' ')}, not 00 00 and a known type")
    if not 1 <= rank <= MAX_DIMS:
        raise InvalidArgument(f"has {rank} dims; it must have 1 to {MAX_DIMS}")
    dims = tuple(np.frombuffer(_read(file, 4 * rank, "its dims"), ">u4").tolist())
    dtype = np.dtype(TYPES[type_code])
    if math.prod(max(1, size) for size in dims) * dtype.itemsize > MAX_BYTES:
        raise InvalidArgument(f"has dims {dims} of {dtype.name}; the limit is {MAX_BYTES} bytes")
    data = _read(file, math.prod(dims) * dtype.itemsize, f"the data of dims {dims}")
    if file.read(1):
        raise InvalidArgument(f"goes on past the {len(data)} bytes of data that its dims {dims} call for")
    return np.frombuffer(data, dtype).reshape(dims).astype(dtype.newbyteorder("="), copy=False)


def _read(file: BufferedIOBase, size: int, what: str) -> bytearray:
    """Read exactly `size` bytes. An error calls them `what`."""
    data = bytearray()
    while len(data) < size:
        chunk = file.read(min(CHUNK, size - len(data)))
        if not chunk:
            raise InvalidArgument(f"is truncated: it has {len(data)} of the {size} bytes of {what}")
        data += chunk
    return data
