"""GPU tests run on a strict double of CuPy, or on a real card when OPDOCTOR_TEST_CARD is set."""

import importlib
import os
import sys
from pathlib import Path

ON_REAL_CARD = bool(os.environ.get("OPDOCTOR_TEST_CARD"))
DOUBLE = Path(__file__).parent / "double"


def import_cupy():
    if not ON_REAL_CARD and str(DOUBLE) not in sys.path:
        sys.path.insert(0, str(DOUBLE))
    return importlib.import_module("cupy")
