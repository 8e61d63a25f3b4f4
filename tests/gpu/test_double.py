"""The double is only evidence as long as it refuses what CuPy refuses. With a card, these check that CuPy does."""

import numpy as np
import pytest

from tests.gpu import import_cupy

REFUSED = {
    "implicit conversion": lambda cupy, x: np.asarray(x),
    "mixing with a host array": lambda cupy, x: x + np.ones(3),
    "a host array to a function": lambda cupy, x: cupy.exp(np.ones(3)),
    "a list to a function": lambda cupy, x: cupy.argsort([1, 2]),
    "a function that it lacks": lambda cupy, x: cupy.nanquantile,
    "a keyword that it lacks": lambda cupy, x: x.max(initial=0),
}


@pytest.mark.parametrize("misuse", REFUSED.values(), ids=REFUSED)
def test_refuses(misuse):
    cupy = import_cupy()

    with pytest.raises((TypeError, AttributeError)):
        misuse(cupy, cupy.ones(3))


def test_reductions_stay_on_the_device_and_indices_wrap():
    cupy = import_cupy()
    x = cupy.arange(3)

    assert isinstance(x.sum(), cupy.ndarray)
    assert x[cupy.asarray([4])].tolist() == [1]
