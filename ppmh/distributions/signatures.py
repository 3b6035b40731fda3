"""Shows the parameters of a family's `configure` as those of `Family(...)` and `Family.dist`."""

import functools
from inspect import Parameter, Signature, cleandoc, signature
from typing import Any, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T", covariant=True)
VARIABLE_OPTIONS = ("observed", "dims", "initval", "transform", "default_transform")


class Family(Protocol[P, T]):
    """As the type of `cls`, this gives editors the parameters P and the instance T."""

    def configure(self, *args: P.args, **kwargs: P.kwargs) -> None: ...

    def with_shape(self, shape: Any) -> T: ...


def parameters_of(function: Any) -> list[Parameter]:
    """Return a function's parameters without their annotations, which nearly all say `Any`."""
    return [p.replace(annotation=p.empty) for p in signature(function).parameters.values()]


def _with_options(parameters: list[Parameter], *options: str) -> Signature:
    for name in ("shape", "size", *options):
        default = ... if name.endswith("transform") else None  # there None means "no transform"
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
    return Signature(sorted({p.name: p for p in parameters}.values(), key=lambda p: p.kind))


class NamedSignature:
    """A family's `__signature__`, made on request so that importing costs nothing."""

    def __get__(self, _: Any, family: Any) -> Signature:
        own = parameters_of(family.configure)[1:]
        extras = [p for p in parameters_of(family.add_to) if p.kind is p.KEYWORD_ONLY]
        name = Parameter("name", Parameter.POSITIONAL_OR_KEYWORD)
        return _with_options([name, *own, *extras], *VARIABLE_OPTIONS)


class FamilyMethod(classmethod):
    """A class method that has the signature and the description of each family."""

    def __get__(self, _: Any, family: Any = None) -> Any:
        method: Any = functools.wraps(self.__func__)(lambda *a, **k: self.__func__(family, *a, **k))
        method.__doc__ = f"{method.__doc__}\n\n{cleandoc(family.__doc__ or '')}"
        method.__signature__ = _with_options(parameters_of(family.configure)[1:])
        return method
