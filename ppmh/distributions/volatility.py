"""Series in which the past sets the spread of the next value. Time is the last axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppmh import math as m
from ppmh.distributions.base import Distribution
from ppmh.distributions.normal import Normal
from ppmh.distributions.series import continuous_part, starting_dist
from ppmh.distributions.sized import Sized
from ppmh.distributions.supports import NONNEGATIVE, POSITIVE, REAL, VECTORS, Support
from ppmh.graph import FLOAT, Array, Node, Shape, as_node, inputs_of, placeholder, scan, substitute
from ppmh.graph.views import as_shape, common_shape


class NormalSteps(Sized):
    """A series whose next value is normal, given a state that its past values have set."""

    @property
    def support(self) -> Support:
        return VECTORS

    def set_steps(self, steps: Any) -> None:
        self.set_lengths((None if steps is None else as_shape(steps)[0] + 1,), "steps")

    def first(self) -> Distribution:
        """Return the distribution of the first value."""
        raise NotImplementedError

    def first_state(self, x: Node) -> Node:
        """Return the state after the first value."""
        return x

    def next_state(self, state: Node, x: Node) -> Node:
        return x

    def next_value(self, state: Node) -> tuple[Any, Node]:
        """Return the mean and the standard deviation of the value that follows a state."""
        raise NotImplementedError

    def density(self, x: Node) -> Node:
        batch = common_shape(x.shape[:-1], self.batch_shape)
        x = m.moveaxis(m.broadcast_to(m.cast(x, FLOAT), batch + x.shape[-1:]), -1, 0)
        later = Normal.dist(*self.next_value(self.states(x))).logp(x[1:])
        return self.first().masked_density(x[0]) + later.sum(0)

    def states(self, x: Node) -> Node:
        """Return the state before each value but the first, with time as the first axis."""
        return x[:-1]

    def random(self, rng: Any, size: Shape) -> Any:
        return self._drawn(rng, size, np.zeros(self.lengths), np.zeros(self.lengths, bool))

    def continued(self, rng: np.random.Generator, values: Array, known: Array) -> Array:
        """Return rows of series, in which the values after the `known` ones are drawn."""
        if (known[..., 1:] > known[..., :-1]).any():
            raise NotImplementedError(
                f"A gap before a known value of a {type(self).__name__} cannot be drawn."
            )
        return self._drawn(rng, values.shape[:-1], values, known).eval()

    def _drawn(self, rng: Any, size: Shape, values: Array, known: Array) -> Node:
        def step(state: Node, given: tuple[Node, ...]) -> tuple[Node, Node]:
            noise, value, is_known = given
            mean, spread = self.next_value(state)
            x = m.where(is_known, value, mean + spread * noise)
            return self.next_state(state, x), x

        values, known = (np.moveaxis(x, -1, 0) for x in (values, known))
        first = m.where(known[0], values[0], self.first().draw_with(rng, size))
        noise = rng.standard_normal((self.lengths[0] - 1, *size))
        _, later = scan(step, self.first_state(first), (noise, values[1:], known[1:]))
        return m.moveaxis(m.concatenate([first[None], later]), 0, -1)


class GARCH11(NormalSteps):
    """Normal returns whose variance follows their own past (Bollerslev, 1986).

    Density: Π Normal(x[t] | 0, σ[t]), where σ[0] = initial_vol and
        σ[t]² = omega + alpha_1 x[t - 1]² + beta_1 σ[t - 1]².
    Support: Real series, with time along the last axis.

    Args:
        omega: The least variance, positive.
        alpha_1: The weight of the last squared value, 0 or more.
        beta_1: The weight of the last variance, 0 or more.
        initial_vol: The standard deviation of the first value, positive.
        steps: The length less one. `shape`, `dims` or the data may give the length instead.
    """

    parameters = {
        "omega": POSITIVE,
        "alpha_1": NONNEGATIVE,
        "beta_1": NONNEGATIVE,
        "initial_vol": POSITIVE,
    }
    omega: Node
    alpha_1: Node
    beta_1: Node
    initial_vol: Node

    def configure(
        self, omega: Any, alpha_1: Any, beta_1: Any, initial_vol: Any, *, steps: Any = None
    ) -> None:
        self.set_parameters(omega=omega, alpha_1=alpha_1, beta_1=beta_1, initial_vol=initial_vol)
        self.set_steps(steps)

    def first(self) -> Distribution:
        return Normal.dist(0.0, self.initial_vol)

    def first_state(self, x: Node) -> Node:
        return self.next_state(m.square(1.0 * self.initial_vol), x)

    def next_state(self, state: Node, x: Node) -> Node:
        return self.omega + self.alpha_1 * m.square(x) + self.beta_1 * state

    def next_value(self, state: Node) -> tuple[Any, Node]:
        return 0.0, m.sqrt(state)

    def states(self, x: Node) -> Node:
        return scan(lambda s, y: (self.next_state(s, y), s), self.first_state(x[0]), x[1:])[1]

    def typical(self) -> Node:
        return as_node(np.zeros(self.lengths))


class EulerMaruyama(NormalSteps):
    """A stochastic differential equation, dx = f(x) dt + g(x) dW, in steps of equal length.

    Density: That of `init_dist` for x[0], times Π Normal(x[t + 1] | x[t] + f dt, g √dt),
        where f and g are taken at x[t].
    Support: Real series, with time along the last axis.

    Args:
        dt: The length of a step, positive.
        sde_fn: `sde_fn(x, *sde_pars)` returns (f, g), element by element; g must be positive.
        sde_pars: A tuple of the further arguments of `sde_fn`.
        init_dist: The `.dist()` of the start; by default Normal(0, 100), with a warning.
        steps: The length less one. `shape`, `dims` or the data may give the length instead.
    """

    dt: Node
    init_dist: Distribution

    def configure(
        self,
        dt: Any,
        sde_fn: Callable[..., Any],
        sde_pars: Sequence[Any],
        *,
        init_dist: Any = None,
        steps: Any = None,
    ) -> None:
        values = {"dt": dt} | {f"sde_par_{i}": x for i, x in enumerate(sde_pars)}
        self.parameters = dict.fromkeys(values, REAL) | {"dt": POSITIVE}
        self.set_parameters(**values)
        start = starting_dist("EulerMaruyama", init_dist, Normal.dist(0.0, 100.0))
        self.init_dist = continuous_part("EulerMaruyama", start)
        if start.event_shape:
            raise ValueError(f"EulerMaruyama needs an init_dist of scalars, not {start!r:.60}.")
        # Tuples, so that `map` leaves them alone.
        names = ["x", *list(values)[1:]]
        self.arguments = tuple(placeholder(name, resizable=True) for name in names)
        rates = sde_fn(*self.arguments)
        if not isinstance(rates, tuple | list) or len(rates) != 2:
            raise TypeError(f"sde_fn returned {rates!r:.60}. Return the pair (drift, diffusion).")
        self.rates = tuple(map(as_node, rates))
        for other in set(inputs_of(self.rates)).difference(self.arguments):
            raise ValueError(f"sde_fn uses {other!r}. Pass it in `sde_pars`.")
        self.set_steps(steps)

    @property
    def parameter_shape(self) -> Shape:
        return common_shape(super().parameter_shape, *(x.shape for x in self.rates))

    def first(self) -> Distribution:
        return self.init_dist

    def next_value(self, state: Node) -> tuple[Any, Node]:
        given = [state, *(as_node(getattr(self, str(x.name))) for x in self.arguments[1:])]
        drift, diffusion = substitute(self.rates, dict(zip(self.arguments, given, strict=True)))
        return state + self.dt * drift, m.sqrt(self.dt) * diffusion

    def typical(self) -> Node:
        return as_node(self.init_dist.typical())[..., None] + np.zeros(self.lengths)
