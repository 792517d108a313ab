import jax
import numpy as np
import pytest

from dgcn_jax.runtime.mesh import Mesh, aligned_empty


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator has its own memory")
def test_a_processor_uses_an_adopted_array_where_it_is():
    for rows in range(1, 9):
        array = aligned_empty((rows, 300), np.float32)
        array[:] = rows
        placed = Mesh().adopt(array)
        assert placed.addressable_data(0).unsafe_buffer_pointer() == array.ctypes.data
        del array
        assert (placed == rows).all()
