import numpy as np
import pytest

from tfpipe.spec.dtypes import can_hold, values_of


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16"])
def test_whole_numbers_have_the_range_that_numpy_gives(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    values = (low - 1, low, high, high + 1, 1.0, True)
    assert [value for value in values if can_hold(dtype, value)] == [low, high]
    assert values_of(dtype) == f"a whole number from {low} to {high}"
