"""PyTensor's graphs as ppmh's expressions."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import TensorType

from ppmh.graph import Array, Node, Shape, as_node, call, evaluate
from ppmh.pymc.fallback import PyTensorBox, function_of, interpreted
from ppmh.pymc.operations import like, rule_for
from ppmh.pymc.scans import is_plain, translate_scan

_SHAPED_BY_VALUES = ("Nonzero", "Unique", "ARange")


class Untranslatable(Exception):
    """Names a part of a graph that ppmh cannot express."""


# What ppmh's constructors raise for forms that they do not take.
REFUSALS = (Untranslatable, TypeError, ValueError, IndexError, NotImplementedError)


def is_random(variable: Any) -> bool:
    op = getattr(variable.owner, "op", None)
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


def positional(variable: Any) -> Any:
    """Return a random variable of `pymc.dims` without its named axes, and others as they are."""
    if type(getattr(variable.owner, "op", None)).__name__ != "XRV":
        return variable
    from pytensor.xtensor.rewriting.vectorization import lower_rv  # PyTensor 2 warns on import

    _, labelled = lower_rv.transform(None, variable.owner)
    return labelled.owner.inputs[0]


def _value_of(leaf: Any) -> Any:
    """Return a constant or shared variable as a node, or as it is if it is no array."""
    if not isinstance(leaf, Constant | SharedVariable):
        raise Untranslatable(f"the input {leaf}")
    value = leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True)
    return like(leaf, value) if isinstance(value, np.ndarray | np.number | np.bool_) else value


class Expressions:
    """`expressions[variable]` is a PyTensor variable as a node; each is translated once.

    `known` maps the model's variables to nodes. `trial` has a value for each of those nodes,
    at which an unknown operation is run once to learn its result's shape.
    """

    def __init__(self, known: Mapping[Any, Any], trial: dict[Node, Array]) -> None:
        self.known, self.trial = dict(known), trial
        self.boxed: dict[Any, str] = {}  # the black boxes made, and what each computes

    def __getitem__(self, variable: Any) -> Any:
        known, stack = self.known, [variable]
        while stack:
            if (top := stack.pop()) in known:
                continue
            if top.owner is None:
                known[top] = _value_of(top)
            elif is_random(top):
                raise Untranslatable(f"a random draw from {top.owner.op}")
            elif self._is_shape_of_draw(top):
                known[top] = self._shape(top, self.shape_of(top.owner.inputs[0]))
            elif missing := [source for source in top.owner.inputs if source not in known]:
                stack += [top, *missing]
            else:
                results = self._apply(top.owner, [known[source] for source in top.owner.inputs])
                results = results if isinstance(results, list) else [results]
                known.update(
                    (x, like(x, y)) for x, y in zip(top.owner.outputs, results, strict=True)
                )
        return known[variable]

    def given(self, values: Mapping[Any, Any]) -> "Expressions":
        """Return a translator that also knows these variables."""
        return self._inside(self.known | dict(values))

    def _inside(self, known: Mapping[Any, Any]) -> "Expressions":
        other = Expressions(known, self.trial)
        other.boxed = self.boxed
        return other

    def shape_of(self, variable: Any) -> Shape:
        """Return the present shape of a variable, which may be an unnamed distribution."""
        if None not in variable.type.shape:
            return variable.type.shape
        if variable in self.known or not is_random(variable):
            return self[variable].shape
        with interpreted():
            return tuple(map(int, function_of([], [variable.shape])()[0]))

    @staticmethod
    def _is_shape_of_draw(variable: Any) -> bool:
        apply = variable.owner
        return type(apply.op).__name__ in ("Shape", "Shape_i") and is_random(apply.inputs[0])

    @staticmethod
    def _shape(variable: Any, shape: Shape) -> Node:
        return as_node(np.array(shape, int)[getattr(variable.owner.op, "i", ...)])

    def _apply(self, apply: Any, inputs: list[Any]) -> Any:
        op = apply.op
        if type(op).__name__ in ("Shape", "Shape_i"):
            return self._shape(apply.outputs[0], inputs[0].shape)
        if rule := rule_for(op):
            try:
                return rule(op, *inputs)
            except REFUSALS as error:
                raise Untranslatable(f"this use of {op}") from error
        if isinstance(op, OpFromGraph) and len(op.inner_inputs) == len(inputs):
            return self._inner(op, inputs)
        is_known = all(not isinstance(x, Node) or x.is_constant for x in inputs)
        if isinstance(op, Scan) and is_plain(op) and not is_known:
            with contextlib.suppress(*REFUSALS):  # PyTensor then runs the whole loop
                return translate_scan(apply, self.known, lambda given: self._inner(op, given))
        if type(op).__module__.startswith("pytensor.xtensor"):
            return self._lowered(apply, inputs)
        return self._left_to_pytensor(apply, inputs)

    def _inner(self, op: Any, inputs: Sequence[Any]) -> list[Any]:
        inner = self._inside(dict(zip(op.inner_inputs, inputs, strict=True)))
        return [inner[output] for output in op.inner_outputs]

    def _lowered(self, apply: Any, inputs: Sequence[Any]) -> list[Any]:
        """Let PyTensor rewrite an operation on named axes as ones on positions."""
        pairs = zip(apply.inputs, inputs, strict=True)
        stand_ins = [(x if isinstance(x, Constant) else x.type(), node) for x, node in pairs]
        outputs: Any = apply.op.make_node(*(x for x, _ in stand_ins)).outputs
        with interpreted():
            outputs = rewrite_graph(outputs, include=("lower_xtensor",), clone=False)
        if outputs[0].owner and type(outputs[0].owner.op) is type(apply.op):
            raise Untranslatable(str(apply.op))
        inner = self._inside(dict(stand_ins))
        return [inner[output] for output in outputs]

    def _left_to_pytensor(self, apply: Any, inputs: Sequence[Any]) -> list[Any]:
        """Return the outputs of an unknown operation: constants, or else black boxes."""
        op = apply.op
        pairs = dict(zip(apply.inputs, inputs, strict=True))
        if any(isinstance(value, np.random.Generator) for value in inputs):
            raise Untranslatable(f"the random draws of {op}")
        varying = [
            x for x, node in pairs.items() if isinstance(node, Node) and not node.is_constant
        ]
        arrays = all(isinstance(x.type, TensorType) for x in apply.outputs)
        if varying and (type(op).__name__ in _SHAPED_BY_VALUES or not arrays):
            raise Untranslatable(str(op))
        stand_ins = {x: x.type() if x in varying else _constant(x, y) for x, y in pairs.items()}
        outputs = op.make_node(*(stand_ins[x] for x in apply.inputs)).outputs
        fresh, arguments = [stand_ins[x] for x in varying], [pairs[x] for x in varying]
        with interpreted():
            values = function_of(fresh, outputs)(*evaluate(arguments, self.trial))
        if not varying:
            return list(values)
        # One operation is a call of NumPy or of the user's code; only a loop gains by compiling.
        mode = None if isinstance(op, HasInnerGraph) else "FAST_COMPILE"
        boxes = [PyTensorBox(fresh, x, y.shape, mode) for x, y in zip(outputs, values, strict=True)]
        self.boxed |= dict.fromkeys(boxes, str(getattr(op, "scalar_op", op)))
        return [call(box, *arguments) for box in boxes]


def _constant(variable: Any, value: Any) -> Any:
    if isinstance(value, Node):
        value = np.array(value, variable.type.dtype)
    return variable.type.make_constant(value)
