"""Exact hashes of what the user gave for a run, taken before any rewrite.

The compiled graph would not do: its constants, and even its shape, depend on the processor.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppmh.distributions import Distribution
from ppmh.distributions.from_scipy import as_distribution, is_foreign
from ppmh.distributions.transforms import Transform
from ppmh.engine.run import Run
from ppmh.graph import INT, Node, Noise, as_array, inputs_of, placeholder
from ppmh.graph.control import all_nodes, calls_in
from ppmh.graph.digest import digest, structure
from ppmh.graph.folds import Folds, noting
from ppmh.graph.lengths import Length
from ppmh.kernel.ladder import checked_temperatures
from ppmh.kernel.step import MetropolisHastings
from ppmh.model.joint import Joint
from ppmh.proposals.base import Proposal
from ppmh.proposals.given.from_distribution import Conditional
from ppmh.proposals.given.tracing import trace


def fingerprints(
    run: Run, step: Any, temperatures: Any, target_accept: float | None
) -> dict[str, list[str]]:
    """Return hashes of each part of a run, under the words that a refusal uses for that part.

    A part is unchanged if either of its two hashes is. The first takes constants as they are,
    and the second, for another processor, by what ppmh computed them from.
    """
    model = run.plan.target.model
    declared = model.declared.values()
    steps = step if isinstance(step, list | tuple) else [] if step is None else [step]
    options = steps, checked_temperatures(temperatures), target_accept
    with noting(folds := Folds(model.folded_constants)):
        parts = {
            "data": [model.data_vars, [x.observed for x in declared if x.observed is not None]],
            "model or data": [
                [(x.node, x.dist, x.observed, x.transform, x.default_transform) for x in declared],
                [model.potentials, model.deterministics, _traced_densities(model)],
            ],
            "labels": [
                model.named_vars_to_dims,
                {k: x and x.array for k, x in model.coords.items()},
            ],
            "starting values": [[x.initval for x in declared], _starts(run.settings.initvals)],
            "sampler settings": [options, list(_traced_proposals(run, run.plan.kernel.proposals))],
        }
        nodes: dict[str, list[Node]] = {part: [] for part in parts}
        plain = {part: _plain(given, nodes[part]) for part, given in parts.items()}
    origins: dict[Node, str] = {}
    for reference, replaced in list(folds.values()):
        if (constant := reference()) is not None:
            origins[constant] = digest([replaced], stand_ins=origins)
    return {
        part: [
            digest(nodes[part], plain[part], _box_options(nodes[part]), stand_ins=stand_ins)
            for stand_ins in ({}, origins)
        ]
        for part in parts
    }


def state_layout(run: Run) -> str:
    """Return a hash of the shapes of all that is stored in order to resume."""
    program = run.plan.program
    groups = [program.inputs, run.plan.watched.values(), run.plan.stats.values()]
    groups += [(*call.inputs, call) for call in program.calls]
    return digest([], [[(x.shape, x.dtype.kind) for x in group] for group in groups])


def kernel_structure(run: Run) -> str:
    """Return a hash that shows whether another release of ppmh samples in the same way."""
    program = run.plan.program
    outputs = [node for entry in program.entries for node in entry.outputs]
    nodes = dict.fromkeys([*program.inputs, *all_nodes(outputs)])
    return digest([], structure({node: number for number, node in enumerate(nodes)}))


def _is_ours(thing: Any) -> bool:
    return type(thing).__module__.startswith("ppmh.")


def _plain(thing: Any, nodes: list[Node]) -> Any:
    """Return nested lists of arrays and text that describe a thing, and collect its nodes."""
    if isinstance(thing, Node):
        nodes.append(thing)
        return "node"
    if isinstance(thing, Mapping):
        return [(_plain(key, nodes), _plain(value, nodes)) for key, value in thing.items()]
    if isinstance(thing, list | tuple):
        return [_plain(item, nodes) for item in thing]
    if thing is None or isinstance(thing, str | np.dtype):
        return str(thing)
    if isinstance(thing, int | float | Length) or hasattr(thing, "__array__"):
        return np.asarray(thing.value if isinstance(thing, Length) else thing)
    if isinstance(thing, MetropolisHastings):
        names = thing.vars and [getattr(x, "name", x) for x in thing.vars]
        return _plain([names, thing.proposal], nodes)
    if is_foreign(thing) and not isinstance(thing, Distribution):
        return _plain(vars(as_distribution(thing)) | {"source": None}, nodes)
    if isinstance(thing, Distribution | Proposal | Transform):
        # A user's class may keep a log in a list. What it computes with is traced.
        skipped = () if _is_ours(thing) else (list, dict)
        fields = {k: x for k, x in sorted(vars(thing).items()) if not isinstance(x, skipped)}
        return type(thing).__name__, _plain(fields, nodes)
    return "other"  # functions are traced, or else `Witnesses` repeats their calls


def _starts(initvals: Any) -> Any:
    if not isinstance(initvals, Mapping):
        return list(map(_starts, initvals)) if isinstance(initvals, Sequence) else []
    named = {str(getattr(key, "name", key)): value for key, value in initvals.items()}
    return [
        (name, x if isinstance(x, str | Node) else as_array(x).astype(float))
        for name, x in sorted(named.items())
        if x is not None
    ]


def _box_options(outputs: Sequence[Node]) -> list[Any]:
    calls = [x.attr for x in calls_in(outputs)]
    return [[getattr(x, name, None) for name in ("has_gradient", "vectorized")] for x in calls]


def _traced_densities(model: Any) -> list[Node]:
    """Return the terms that a user's own distribution or transform computes."""
    own = {node: x.name for node, x in model.variables.items() if x.has_user_code}
    terms = Joint.of(model, own).terms if own else ()
    return [term.elements for term in terms if term.name in own.values()]


def _traced_proposals(run: Run, proposals: Sequence[Proposal]) -> Iterator[Any]:
    """Yield the expressions that the user's code in these bound proposals computes."""
    for each in proposals:
        yield from _traced_proposals(run, getattr(each, "proposals", ()))
        if isinstance(each, Conditional) and each.dists:
            yield trace(each.function, each.arguments)
        elif not type(each).suggest.__module__.startswith("ppmh."):
            position, key = placeholder("x", (each.block.size,)), placeholder("key", (), INT)
            yield (suggested := each.suggest(position, Noise(key, Noise(key))))
            inputs = inputs_of([x for x in suggested if isinstance(x, Node)])
            yield [run.chains[x] for x in inputs if x in run.plan.program.inputs]
