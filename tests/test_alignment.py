"""Data at odd addresses, as in Dask's messages. Reading them in place trips `.ci/sanitize`."""

import numpy as np
import pyarrow as pa
import pytest

import countmix as cm


def misaligned(array):
    shifted = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    shifted[...] = array
    assert not shifted.flags.aligned
    return shifted


def test_numbers(salmonella):
    y, x = (salmonella[name].to_numpy(float) for name in ("y", "dose"))
    found, expected = (
        cm.fit_many("~ x", {"x": place(x)}, place(y[:, None]), offset=place(x / 1000))
        for place in (misaligned, np.copy)
    )
    assert found.tidy().equals(expected.tidy())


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
