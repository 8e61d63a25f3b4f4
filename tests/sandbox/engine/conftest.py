import importlib
import os

import numpy as np
import pytest

from opdoctor.sandbox.engine import arrays
from opdoctor.sandbox.engine.state import State, state

# The array modules that the engine's tests run on, such as "numpy,cupy".
ARRAY_MODULES = os.environ.get("OPDOCTOR_TEST_ARRAYS", "numpy").split(",")


@pytest.fixture(params=ARRAY_MODULES)
def xp(request):
    return importlib.import_module(request.param)


@pytest.fixture(autouse=True)
def fresh_engine(xp):
    """Places new tensors on `xp`, with the state that a job starts in."""
    placed, defaults = arrays.placement(), State()
    arrays.place_on(xp)
    with state.changed(**{name: getattr(defaults, name) for name in State.__slots__}), np.errstate(all="ignore"):
        yield
    arrays.place_on(placed)
