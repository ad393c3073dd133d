"""Data at odd addresses, as in Dask's messages. Reading them in place trips `.ci/sanitize`."""

import numpy as np
import pyarrow as pa
import pytest

import countmix as cm
from countmix import _core


def misaligned(array):
    shifted = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    shifted[...] = array
    assert not shifted.flags.aligned
    return shifted


def test_numbers():
    inner, outer = (
        _core.Grouping(misaligned(np.arange(12, dtype=np.int32) // size), 12 // size, [(None, 0)])
        for size in (2, 4)
    )
    assert _core.is_nested(inner, outer)
    assert not _core.is_nested(outer, inner)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()], ids=str)
def test_arrow_text(salmonella, kind):
    text = pa.array([f"dose {dose}" for dose in salmonella.dose], kind)
    valid, offsets, characters = text.buffers()
    offsets = pa.py_buffer(misaligned(np.frombuffer(offsets, np.int32)))
    shifted = pa.Array.from_buffers(kind, len(text), [valid, offsets, characters])
    found, expected = (
        cm.fit("y ~ f", pa.table({"y": salmonella.y, "f": f})) for f in (shifted, text)
    )
    assert found.params.equals(expected.params)
