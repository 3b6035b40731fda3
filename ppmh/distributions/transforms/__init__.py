"""Maps from unconstrained coordinates to a variable's own values."""

from ppmh.advice import explainer
from ppmh.distributions.transforms.base import Chain, Transform
from ppmh.distributions.transforms.factors import CholeskyCorr, CholeskyCovPacked
from ppmh.distributions.transforms.ranges import (
    Circular,
    Interval,
    Ordered,
    OrderedInterval,
    is_bounded,
    plain_bound,
)
from ppmh.distributions.transforms.sums import (
    SUM_TOLERANCE,
    OrderedZeroSum,
    SimplexTransform,
    ZeroSumTransform,
    simplex,
)

__all__ = [
    "SUM_TOLERANCE",
    "Chain",
    "CholeskyCorr",
    "CholeskyCovPacked",
    "Circular",
    "Interval",
    "Ordered",
    "OrderedInterval",
    "OrderedZeroSum",
    "SimplexTransform",
    "Transform",
    "ZeroSumTransform",
    "circular",
    "is_bounded",
    "log",
    "logodds",
    "ordered",
    "plain_bound",
    "simplex",
]

log = Interval(0.0)
logodds = Interval(0.0, 1.0)
ordered = Ordered()
circular = Circular()

__getattr__ = explainer(globals())
