"""Every op of the engine, each written once and differentiable to any order. Dialects bind them as `ops.NAME`."""

# ruff: noqa: F403
from opdoctor.sandbox.engine.ops.activations import *
from opdoctor.sandbox.engine.ops.arithmetic import *
from opdoctor.sandbox.engine.ops.contractions import *
from opdoctor.sandbox.engine.ops.convolution import *
from opdoctor.sandbox.engine.ops.creation import *
from opdoctor.sandbox.engine.ops.elementary import *
from opdoctor.sandbox.engine.ops.gathering import *
from opdoctor.sandbox.engine.ops.indexing import *
from opdoctor.sandbox.engine.ops.layers import *
from opdoctor.sandbox.engine.ops.losses import *
from opdoctor.sandbox.engine.ops.normalisation import *
from opdoctor.sandbox.engine.ops.piecewise import *
from opdoctor.sandbox.engine.ops.pooling import *
from opdoctor.sandbox.engine.ops.products import *
from opdoctor.sandbox.engine.ops.rearranging import *
from opdoctor.sandbox.engine.ops.reductions import *
from opdoctor.sandbox.engine.ops.resampling import *
from opdoctor.sandbox.engine.ops.scans import *
from opdoctor.sandbox.engine.ops.shapes import *
from opdoctor.sandbox.engine.ops.sorting import *
from opdoctor.sandbox.engine.ops.statistics import *
from opdoctor.sandbox.engine.ops.strided import *
from opdoctor.sandbox.engine.ops.windows import *
