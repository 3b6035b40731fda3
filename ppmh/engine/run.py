"""One run: its warm-up, the draws so far, and those draws as a result."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ppmh._progress import Progress
from ppmh.black_boxes.box import BoxCall
from ppmh.engine import memory_limit as memory
from ppmh.engine.chains import Chains, Snapshot, Table
from ppmh.engine.settings import Settings
from ppmh.engine.warm_up import WarmUp
from ppmh.graph import Array, Node
from ppmh.model.index_guards import stray_index
from ppmh.results.inference_data import data_groups, dataset, inference_data
from ppmh.results.target_ess import shortfall


@functools.cache
def _import_result_libraries() -> None:
    """Done before sampling, so that Ctrl-C does not wait for it."""
    inference_data({})


class Run:
    def __init__(
        self, chains: Chains, settings: Settings, progress: Progress, seconds: float
    ) -> None:
        self.chains, self.plan, self.settings = chains, chains.plan, settings
        self.recorded: dict[str, dict[str, Node]] = {
            "posterior": {name: self.plan.outputs[name] for name in settings.var_names},
            "sample_stats": self.plan.stats,
        }
        self._sizes = {name: node.size for name, node in self.recorded["posterior"].items()}
        memory.require_room(self._sizes, settings.chains, settings.rows)
        nodes = self._nodes()
        self.warm_up = WarmUp(chains, settings.tune, nodes if settings.keeps_warm_up else ())
        self.table = chains.table(nodes, settings.draws)
        self.wanted = settings.draws  # a resumed run may hold more
        self.is_started = False
        self.unmet: str | None = None  # why `target_ess` was not reached
        self.on_rest: Callable[[], None] = lambda: None
        self._progress, chains.on_rest = progress, self._rest
        self._data = data_groups(self.plan.target.model, self.plan.target)
        _import_result_libraries()
        self.began = time.perf_counter() - seconds  # those that the start and the search took

    def _nodes(self) -> list[Node]:
        return [node for group in self.recorded.values() for node in group.values()]

    def leave_out(self, name: str) -> None:
        """Stop recording a deterministic that ppmh added by itself."""
        self.settings.defer(name)
        del self.recorded["posterior"][name], self._sizes[name]

    def start(self) -> None:
        self.chains[self.plan.recording] = self.settings.keeps_warm_up
        self.is_started = True
        self.on_rest()

    def snapshot(self) -> Snapshot:
        """Return the place of a run that is at rest. The rows of its tables are not included."""
        fields, arrays = self.warm_up.snapshot()
        return fields | {"started": True, "attrs": self.attrs(), "draws": self.table.filled}, arrays

    def restore(self, fields: Mapping[str, Any], arrays: Iterable[Array]) -> None:
        self.warm_up.restore(fields, arrays)
        self.table.filled, self.is_started = fields["draws"], True
        self.began -= fields["attrs"]["sampling_time"]

    def _rest(self) -> None:
        for name, strayed in self.plan.strayed.items():
            if self.chains[strayed].any():
                raise stray_index(name)
        made = zip(self.plan.program.calls, self.chains.machine.calls.made, strict=True)
        calls = sum(count for call, count in made if isinstance(call.attr, BoxCall))
        if self.warm_up.finished:
            self._progress.show("Sampling", self.table.filled, self.wanted, calls)
        else:
            self._progress.show("Warming up", self.warm_up.done, self.settings.tune, calls)
        self.on_rest()

    def reserve(self, rows: int) -> None:
        """Make room for that many draws per chain."""
        old = self.table
        if rows > old.length:
            for name in self.settings.too_large(rows):
                self.leave_out(name)
            memory.require_room(self._sizes, self.settings.chains, rows + old.filled)
            new = self.chains.table(self._nodes(), rows)
            for node, array in new.records.items():
                array[:, : old.filled] = old.records[node][:, : old.filled]
            new.filled = old.filled
            self.table = new

    def finish(self) -> None:
        """Warm up and draw, from wherever the run is."""
        chains, plan, settings = self.chains, self.plan, self.settings
        self.warm_up.advance()
        chains[plan.recording], chains[plan.sweeps] = True, self.warm_up.sweeps * settings.thin
        chains.fill(self.table, self.wanted)
        while settings.target_ess and (short := shortfall(self.draws(), settings.target_ess)):
            following = min(short[0], settings.max_draws)
            for name in settings.too_large(following):
                self.leave_out(name)
            row_bytes = sum(self.table.records[x][:, 0].nbytes for x in set(self._nodes()))
            if following <= self.wanted or not memory.fits((following + self.wanted) * row_bytes):
                limit = "`max_draws`" if following <= self.wanted else "memory"
                self.unmet = f"{short[1]} after {self.wanted} draws per chain, the limit of {limit}"
                return
            self.reserve(following)
            self.wanted = following
            chains.fill(self.table, following)

    @property
    def drawn(self) -> int:
        return min(self.table.filled, self.wanted)

    def draws(self, group: str = "posterior") -> dict[str, Array]:
        """Return a group's finished draws."""
        records = self.table.records
        return {name: records[x][:, : self.drawn] for name, x in self.recorded[group].items()}

    def attrs(self) -> dict[str, Any]:
        modes = getattr(self.plan, "modes", None)
        return {
            "sampling_time": time.perf_counter() - self.began,
            "tuning_steps": self.warm_up.done,
            "transitions_per_draw": self.warm_up.sweeps * self.settings.thin,
            "lacks_modes": int(modes is not None and not modes.is_complete),
        }

    @contextmanager
    def carried_by_errors(self) -> Iterator[None]:
        """Put the finished draws on any exception."""
        try:
            yield
        except BaseException as error:
            if self.is_started:
                vars(error)["idata"] = inference_data(self.groups())
                error.add_note(
                    f"The {self.drawn} finished draws per chain are on this exception: catch it "
                    "and use `error.idata`, or `sys.last_value.idata` at a prompt."
                )
            raise

    def groups(self) -> dict[str, Any]:
        """Return the datasets of the result, as it stands."""
        groups = self._labelled("", Table(self.table.records, self.drawn))
        if self.settings.keeps_warm_up:
            groups |= self._labelled("warmup_", self.warm_up.kept())
        return groups | self._data

    def _labelled(self, prefix: str, table: Table) -> dict[str, Any]:
        model, axes, taken = self.plan.target.model, self.plan.stat_axes, set()

        def own(node: Node) -> Array:
            """Equal expressions are one node, but two variables must not share an array."""
            array = table.records[node][:, : table.length]
            if node in taken:
                return array.copy()
            taken.add(node)
            return array

        posterior, stats = (
            {name: own(node) for name, node in group.items()} for group in self.recorded.values()
        )
        return {
            f"{prefix}posterior": dataset(
                posterior, dims=model.named_vars_to_dims, coords=model.coords, **self.attrs()
            ),
            f"{prefix}sample_stats": dataset(
                stats,
                dims={name: list(each) for name, each in axes.items()},
                coords={dim: labels for each in axes.values() for dim, labels in each.items()},
            ),
        }
