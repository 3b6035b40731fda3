"""A model as text, HTML, LaTeX and a graph. Names are always escaped."""

import html
import inspect
import re
from pathlib import Path
from typing import Any, NamedTuple

from ppmh import advice
from ppmh.distributions import Distribution
from ppmh.graph import Node, toposort
from ppmh.model.base import BaseModel

_MOST_NAMES = 6  # in one f(...)


class Line(NamedTuple):
    """One declaration. `kind` is free, observed, data, deterministic or potential."""

    name: str
    kind: str
    family: str
    arguments: str
    axes: str
    parents: list[str]

    @property
    def relation(self) -> str:
        return "~" if self.kind in ("free", "observed") else "="

    @property
    def notes(self) -> str:
        return ", ".join(filter(None, [self.axes, "observed" * (self.kind == "observed")]))


class _Writer:
    def __init__(self, model: BaseModel) -> None:
        self.model, self.named = model, set(model.named_vars.values())

    def parents(self, nodes: Any) -> list[str]:
        return [str(node.name) for node in toposort(nodes, self.named) if node in self.named]

    def expression(self, node: Node) -> str:
        if node in self.named:
            return str(node.name)
        if not node.is_constant:
            names = self.parents([node])
            return f"f({', '.join(names[:_MOST_NAMES] + ['...'] * (len(names) > _MOST_NAMES))})"
        if node.ndim > 1 or node.size > 4:
            return f"<{' × '.join(map(str, node.shape))} values>"
        numbers = ", ".join(f"{x:.7g}" if abs(x) >= 1000 else f"{x:.4g}" for x in node.attr.ravel())
        return f"[{numbers}]" if node.ndim else numbers

    def arguments(self, dist: Distribution) -> str:
        parts = [f"{type(part).__name__}({self.arguments(part)})" for part in dist.components()]
        order = list(inspect.signature(dist.configure).parameters)
        given = [name for name in dist.parameters if name in vars(dist)]
        given.sort(key=lambda name: order.index(name) if name in order else len(order))
        return ", ".join(parts + [f"{n}={self.expression(getattr(dist, n))}" for n in given])

    def line(self, name: str, node: Node) -> Line:
        model = self.model
        dims = model.named_vars_to_dims.get(name, (None,) * node.ndim)
        pairs = zip(dims, node.shape, strict=True)
        axes = " × ".join(f"{dim} ({n})" if dim else f"({n})" for dim, n in pairs)
        if (variable := model.declared.get(node)) is not None:
            kind, dist = "free" if variable.observed is None else "observed", variable.dist
            parents = self.parents(variable.expressions())
            return Line(name, kind, type(dist).__name__, self.arguments(dist), axes, parents)
        if not node.inputs:
            return Line(name, "data", "Data", "", axes, [])
        family = "Potential" if node in model.potentials else "Deterministic"
        text = self.expression(node.inputs[0])
        return Line(name, family.lower(), family, text, axes, self.parents(node.inputs))


def lines_of(model: BaseModel) -> list[Line]:
    """Describe each declaration, in order."""
    writer = _Writer(model)
    parts = {node for node, variable in model.variables.items() if variable.whole is not None}
    return [writer.line(name, x) for name, x in model.named_vars.items() if x not in parts]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def as_text(model: BaseModel) -> str:
    """Return one line for each declaration."""
    lines = lines_of(model)
    width = max((len(_printable(line.name)) for line in lines), default=0)
    texts = [
        f"{_printable(x.name):>{width}} {x.relation} {x.family}({x.arguments})"
        + f"  [{x.notes}]" * bool(x.notes)
        for x in lines
    ]
    return "\n".join(map(_printable, texts)) or "<empty model>"


def as_html(model: BaseModel) -> str:
    """Return a table of the declarations."""
    rows = []
    for x in lines_of(model):
        cells = (x.name, x.relation, f"{x.family}({x.arguments})", x.notes)
        # Notebooks leave dollar signs inside <code> alone.
        codes = (f"<code>{html.escape(_printable(cell))}</code>" * bool(cell) for cell in cells)
        rows.append("".join(f'<td style="text-align:left">{code}</td>' for code in codes))
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _tex(text: str) -> str:
    # Renderers differ on escapes inside \text, so special characters go outside it.
    special = {char: "\\" + char for char in "#$%&_{}"}
    special |= {"\\": r"\backslash ", "^": r"\wedge ", "~": r"\sim ", "<": r"\lt ", ">": r"\gt "}
    pieces = filter(None, re.split(r"([#$%&_{}\\^~<>])", _printable(text)))
    return "".join(special.get(piece, rf"\text{{{piece}}}") for piece in pieces)


def as_latex(model: BaseModel) -> str:
    """Return the declarations as aligned formulas."""
    relations = {"~": r"\sim", "=": "="}
    rows = [
        f"{_tex(x.name)} & {relations[x.relation]} & {_tex(f'{x.family}({x.arguments})')}"
        for x in lines_of(model)
    ]
    return "$$\\begin{array}{rcl}\n" + " \\\\\n".join(rows) + "\n\\end{array}$$"


_STYLES = {
    "free": {"shape": "ellipse"},
    "observed": {"shape": "ellipse", "style": "filled"},
    "data": {"shape": "box", "style": "rounded,filled"},
    "deterministic": {"shape": "box"},
    "potential": {"shape": "octagon", "style": "filled"},
}


def _label(*lines: str) -> str:
    texts = (_printable(line).replace("\\", "\\\\").replace("&", "&amp;") for line in lines)
    return "\\n".join(texts)


def as_graphviz(
    model: BaseModel,
    *,
    var_names: Any = None,
    save: str | Path | None = None,
    graph_attr: dict[str, str] | None = None,
    **options: Any,
) -> Any:
    """Return a `graphviz.Digraph`, with a plate for each shape.

    `var_names` keeps only those variables and their ancestors. `save` renders it to a file.
    """
    advice.reject_options("model_to_graphviz", options)
    try:
        import graphviz
    except ImportError:
        raise ImportError("Drawing a model needs graphviz: pip install graphviz.") from None
    lines = lines_of(model)
    edges = [(parent, line.name) for line in lines for parent in line.parents]
    if var_names is not None:
        kept = {str(node.name) for node in model.nodes_named(var_names)}
        for parent, child in reversed(edges):
            kept.update([parent] * (child in kept))
        lines = [line for line in lines if line.name in kept]
    for variable in model.declared.values():
        if variable.observed is not None and variable.observed in model:
            edges.append((variable.name, str(variable.observed.name)))

    graph = graphviz.Digraph(graph_attr=graph_attr)
    ids = {line.name: f"v{number}" for number, line in enumerate(lines)}
    plates: dict[str, Any] = {"": graph}
    for line in lines:
        if line.axes not in plates:
            plates[line.axes] = plate = graphviz.Digraph(f"cluster{len(plates)}")
            label = graphviz.nohtml(_label(line.axes))
            plate.attr(label=label, labeljust="r", labelloc="b", style="rounded")
        label = graphviz.nohtml(_label(line.name, line.relation, line.family))
        plates[line.axes].node(ids[line.name], label, **_STYLES[line.kind])
    for plate in list(plates.values())[1:]:
        graph.subgraph(plate)
    graph.edges((ids[tail], ids[head]) for tail, head in edges if tail in ids and head in ids)
    if save is not None:
        graph.render(outfile=save, cleanup=True)
    return graph
