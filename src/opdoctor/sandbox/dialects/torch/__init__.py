"""`import torch` inside the sandbox. Importing a module of this package registers its names with the dialect."""

# ruff: noqa: F401
from opdoctor.sandbox.dialects.torch import amp, data, distributions, environment, saving, testing, vision
from opdoctor.sandbox.dialects.torch.autograd import (
    checkpoint,
    function,
    gradcheck,
    hooks,
    inference,
    jacobians,
    library,
    passes,
    transforms,
)
from opdoctor.sandbox.dialects.torch.base import dialect
from opdoctor.sandbox.dialects.torch.functions import (
    arranging,
    elementwise,
    elimination,
    factories,
    fourier,
    indexing,
    linalg,
    products,
    reductions,
    sorting,
    special,
    views,
)
from opdoctor.sandbox.dialects.torch.nn import (
    activations,
    attention,
    containers,
    functional,
    init,
    layers,
    losses,
    module,
    norms,
    recurrent,
    spatial,
    stateless,
    utilities,
)
from opdoctor.sandbox.dialects.torch.optim import lbfgs, optimizers, schedulers
from opdoctor.sandbox.dialects.torch.tensor import constructors, conversion, operators

__all__ = ["dialect"]
