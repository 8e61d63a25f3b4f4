import scipy.special
from cupy.arrays import Namespace

__getattr__ = Namespace("cupyx.scipy.special", scipy.special).__getattr__
