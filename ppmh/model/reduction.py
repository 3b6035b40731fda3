"""The pass that makes a joint density cheap and safe to evaluate."""

from dataclasses import replace
from typing import TypeVar

from ppmh import math as m
from ppmh.graph import Node, as_node, toposort
from ppmh.graph.control import CALL, LIVE
from ppmh.graph.rewrites import reduced_sum
from ppmh.graph.traverse import substitute_into
from ppmh.model.joint import Joint, Term

J = TypeVar("J", bound=Joint)


def reduce(joint: J) -> J:
    """Reduce each term's data, and call a black box only where the terms before it are finite."""
    nodes = toposort(term.elements for term in joint.terms)
    boxes = [node for node in nodes if node.op is CALL]
    last_box = {box: number for number, box in enumerate(boxes, 1)}
    for node in nodes:
        last_box.setdefault(node, max((last_box[source] for source in node.inputs), default=0))
    waves: list[list[Term]] = [[] for _ in range(len(boxes) + 1)]
    for term in joint.terms:
        waves[last_box[term.elements]].append(term)

    # Far out, a transform rounds onto its bound, where a user's function need not work.
    inside = {box: box for box in boxes}
    for unknown in joint.unknowns.values() if boxes else ():
        inside[unknown.value] = joint.rewritten(unknown.transform.inside(unknown.value))

    stage: dict[Node, Node] = {}
    reduced, so_far = {}, as_node(0.0)
    for wave, box in zip(waves, [*boxes, None], strict=True):
        for term in wave:
            (elements,) = substitute_into([term.elements], stage) if stage else [term.elements]
            reduced[term] = Term(term.name, term.role, elements, reduced_sum(elements))
            so_far += reduced[term].total
        if box is not None:
            arguments = substitute_into(substitute_into(box.inputs[1:], inside), stage)
            stage[box] = CALL(LIVE & m.isfinite(so_far), *arguments, attr=box.attr)
    joint = replace(joint, terms=tuple(map(reduced.__getitem__, joint.terms)))
    return joint.after(stage, boxes=tuple(stage[box] for box in boxes)) if boxes else joint
