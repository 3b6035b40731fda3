"""Warm-up of the blockwise move: find each axis's scale, then the frames, then fit every group."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.adaptation import statistics
from ppmh.proposals.adaptation.schedule import Schedule, Tuner, Window
from ppmh.proposals.blockwise import settings
from ppmh.proposals.blockwise.frames import Frames, fit_quadratics
from ppmh.proposals.blockwise.layer import Layer
from ppmh.proposals.blockwise.mixtures import Mixtures, factors_of, fit_mixtures


class BlockwiseWarmUp:
    def __init__(self, layers: Sequence[Layer], tuner: Tuner) -> None:
        self.tuner, self.block = tuner, layers[0].whole
        self.fits = [_LayerFit(layer, tuner, f"{k}/") for k, layer in enumerate(layers)]
        self.records = np.full(tuner.chains, -np.inf)

    def run(self) -> Schedule:
        try:
            yield from self._search()
        finally:  # also if warm-up is cut short
            for fit in self.fits:
                fit.end_search()
        yield from self._fit()

    def _is_rising(self, window: Window) -> bool:
        levels = statistics.chain_levels(window["log_density"])
        rising = (levels > self.records + statistics.level_margin(self.block.size)).any()
        self.records = np.maximum(self.records, levels)
        return bool(rising)

    def _search(self) -> Schedule:
        tuner = self.tuner
        start = np.hstack([tuner[x].reshape(tuner.chains, -1) for x in self.block.coordinates])
        for fit in self.fits:
            fit.begin_search(settings.FIRST_STRIDE * np.where(start == 0, 1.0, np.abs(start)))
        budget = math.inf if tuner.remaining is None else tuner.remaining / 2
        for number in range(settings.MOST_SEARCHES):
            window = yield settings.SEARCH_SWEEPS
            if not self._is_rising(window) and number > 1:
                break
            if (number + 2) * settings.SEARCH_SWEEPS > budget:
                break

    def _fit(self) -> Schedule:
        tuner, done, calm = self.tuner, 0, 0
        first = length = max(settings.FIRST_DRAWS / tuner.chains, settings.FEWEST_ITERATIONS)
        most = max(settings.MOST_DRAWS / tuner.chains, settings.MOST_ITERATIONS)
        while (left := tuner.remaining) != 0:
            window = yield left if left and left < 2 * length else int(length)
            if (new := window["position"].shape[1]) < settings.FEWEST_ITERATIONS:
                break
            done, calm = done + new, 0 if self._is_rising(window) else calm + new
            length = min(length * (settings.GROWTH if calm else 1), most / 3)
            # The approach to the bulk is forgotten as soon as it is over.
            kept = math.ceil(max(min(settings.KEPT * done, calm, most), settings.KEPT * new))
            is_early = calm < settings.FRAMING * first and done < min(
                most / 2, tuner.remaining if left else most
            )  # type: ignore
            ready = [False]
            # Chains that run away on an improper posterior fit nothing; the run's checks say so.
            with contextlib.suppress(np.linalg.LinAlgError):
                ready = [fit.refit(window, kept, is_early) for fit in self.fits]
            finished = left is None and ((all(ready) and calm > done / 2) or done > most)
            for fit in self.fits:
                fit.pace(window, finished or tuner.remaining == 0)
            if finished:
                break


class _LayerFit:
    """Adapts one layer. Its entries in a window start with `prefix`."""

    def __init__(self, layer: Layer, tuner: Tuner, prefix: str) -> None:
        self.layer, self.tuner, self.prefix = layer, tuner, prefix
        self.recent: Window = {}
        self.usual = float(math.ceil(layer.size / settings.ELEMENTS_PER_MOVE))
        noisy = any(getattr(x.attr, "noisy", False) for x in layer.grouping.boxes)
        self.shortest = math.log(settings.NOISY_STEP * layer.best_scale) if noisy else -np.inf

    def begin_search(self, strides: Array) -> None:
        layer, tuner = self.layer, self.tuner
        tuner[layer.strides], tuner[layer.searching] = strides[:, layer.members], True
        tuner[layer.repeats] = np.full(layer.count, layer.size * (not layer.is_spare))

    def end_search(self) -> None:
        layer, tuner = self.layer, self.tuner
        scales = np.median(tuner[layer.strides], axis=0) / math.sqrt(2 * settings.TOLERATED_FALL)
        tuner[layer.factors] = scales[..., None] * np.eye(layer.size)
        tuner[layer.searching], tuner[layer.tally] = False, 0.0
        repeats = settings.FREE_MOVES * layer.size if layer.is_free else self.usual
        tuner[layer.repeats] = np.full(
            layer.count, settings.SPARE_MOVES if layer.is_spare else repeats
        )

    def _own(self, window: Window) -> Window:
        own = {
            k.removeprefix(self.prefix): x for k, x in window.items() if k.startswith(self.prefix)
        }
        position = window["position"][..., self.layer.members]
        return {"position": position, "place": position} | own

    def refit(self, window: Window, kept: int, is_early: bool) -> bool:
        """Fit the newest `kept` iterations. Return whether that is enough for most groups."""
        frames, own = self.layer.frames, self._own(window)
        if frames and is_early:
            self._reframe(frames, window["position"], own)
            return False
        for name in own.keys() & {"position", "place", "log_volume"}:
            parts = [self.recent.get(name, own[name][:, :0]), own[name]]
            self.recent[name] = np.concatenate(parts, axis=1)[:, -kept:]
        if frames:
            self._drop_poor_frames(frames)
        effective = _effective(self.recent["place"])
        self._fit_moves(self.recent["place"], effective.mean(-1))
        least, each = settings.DRAWS
        enough = np.quantile(effective.min(-1), 0.1) > least + each * self.layer.size
        return bool(enough) or self.layer.is_free

    def _reframe(self, frames: Frames, positions: Array, own: Window) -> None:
        """Fit the frames to the latest candidates. In a good frame, a group is standard normal."""
        layer, tuner = self.layer, self.tuner
        # Candidates far above or below the chains say little about the bulk.
        weights = 1 / (1 + np.square(own["log_target_ratio"] / settings.TOLERATED_FALL))
        moves = own["inputs"], own["new_inputs"], own["costly_change"], weights
        fit = fit_quadratics(*map(_by_group, moves))
        late = positions[:, positions.shape[1] // 2 :]
        jumps = np.diff(own["position"], axis=1)
        units = np.maximum(np.median(own["position"].std(axis=1), axis=0), jumps.std(axis=(0, 1)))
        if not (units > 0).all():
            return
        tuner[frames.centres], tuner[frames.slopes], tuner[frames.curvatures] = fit
        tuner[frames.anchor], tuner[frames.unit] = np.median(late, axis=(0, 1)), units
        tuner[frames.in_use], tuner[layer.tally] = np.ones(layer.count, bool), 0.0
        tuner[layer.factors] = np.tile(np.eye(layer.size), (layer.count, 1, 1))
        tuner[layer.log_scales] = np.full(layer.count, math.log(layer.best_scale))
        tuner[layer.leap_shares] = np.full(layer.count, 0.5)
        self._install(Mixtures.unit(layer.count, layer.size))
        self.recent = {}

    def _drop_poor_frames(self, frames: Frames) -> None:
        """Keep a frame unless the draws take up less room without it."""
        tuner, recent = self.tuner, self.recent
        plain = (recent["position"] - tuner[frames.anchor][frames.members]) / tuner[frames.unit]
        framed = _log_volumes(recent["place"]) + recent["log_volume"].mean(axis=(0, 1))
        poor = tuner[frames.in_use] & (framed > _log_volumes(plain) + settings.POOR_FRAME)
        tuner[frames.in_use] &= ~poor
        recent["place"][:, :, poor] = plain[:, :, poor]

    def _fit_moves(self, places: Array, effective: Array) -> None:
        layer, tuner, size = self.layer, self.tuner, self.layer.size
        chains, length = places.shape[:2]
        places = places[:, :: min(math.ceil(chains * length / settings.FIT_ROWS), length // 4)]
        rows = chains * places.shape[1]
        effective = np.minimum(effective, rows)
        # The walk blends the draws' covariance with the one that its own step length implies.
        log_scales = np.maximum(tuner[layer.log_scales], self.shortest)
        typical, before = np.median(log_scales, axis=0), tuner[layer.factors]
        implied = before * (np.exp(typical) / layer.best_scale)[:, None, None]
        within = _by_group(places - places.mean(axis=1, keepdims=True))
        trust = (effective / (effective + size + 2))[:, None, None]
        factors = factors_of(trust * within @ within.mT / rows + (1 - trust) * implied @ implied.mT)
        mixtures = fit_mixtures(_by_group(places), factors, effective, tuner.rng)
        if not all(np.isfinite(x).all() for x in (mixtures.factors, mixtures.whitenings)):
            return
        # Keep the step as long as it was, measured by the new covariance.
        log_scales = np.where(np.abs(log_scales - typical) < 1, typical, log_scales)
        log_scales += 0.5 * np.log(np.square(np.linalg.solve(factors, before)).sum((1, 2)) / size)
        tuner[layer.factors] = factors
        tuner[layer.log_scales] = np.clip(log_scales, self.shortest, math.log(2 * layer.best_scale))
        self._install(mixtures)

        tries, progress = np.split(tuner[layer.tally].sum(axis=0), 2)
        walks, leaps = ((progress + settings.JITTER) / (tries + 1)) ** settings.GREED
        shares = np.where(tries[1] > 0, leaps / (walks + leaps), 0.5)
        tuner[layer.leap_shares] = np.clip(shares, settings.LEAST_SHARE, 1 - settings.LEAST_SHARE)
        tuner[layer.tally] = 0.0

    def _install(self, mixtures: Mixtures) -> None:
        for name, value in vars(mixtures).items():
            self.tuner[getattr(self.layer.mixtures, name)] = value

    def pace(self, window: Window, is_last: bool) -> None:
        """Move each group often enough between draws to leave them weakly correlated."""
        layer = self.layer
        if layer.is_free or not (is_last or layer.is_spare):
            return
        places = self._own(window)["place"]
        memory = places.shape[0] * places.shape[1] / _effective(places).min(-1)
        repeats = self.tuner[layer.repeats] * memory / settings.LONGEST_MEMORY
        # The more the frames' volumes vary, the deeper the funnel that free moves are caught in.
        volumes = [x.std(axis=(0, 1)).mean() for k, x in window.items() if k.endswith("volume")]
        needed = np.clip(settings.SPARE_MOVES_PER_VOLUME * sum(volumes), settings.SPARE_MOVES, 2)
        fewest = needed if layer.is_spare else 1
        most = settings.MOST_REPEATS if is_last else self.usual
        self.tuner[layer.repeats] = np.clip(repeats, fewest, most)


def _effective(draws: Array) -> Array:
    return statistics.effective_sizes(draws.reshape(*draws.shape[:2], -1)).reshape(draws.shape[2:])


def _by_group(draws: Array) -> Array:
    """Turn (chain, draw, group, ...) into (group, ..., draw)."""
    return np.ascontiguousarray(np.moveaxis(draws.reshape(-1, *draws.shape[2:]), 0, -1))


def _log_volumes(draws: Array) -> Array:
    centred = _by_group(draws - draws.mean(axis=(0, 1)))
    return np.linalg.slogdet(centred @ centred.mT)[1] / 2
