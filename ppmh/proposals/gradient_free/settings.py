"""The numbers that tune the moves without gradients. The accept rule is exact whatever they are."""

import numpy as np

# ScaleSearch
FIRST_STRIDE = 0.1  # of the start's size, which is all that is known of the scale
STRIDE_FACTOR = 10.0  # the most that one call grows or shrinks a stride
BACK_OFF = 0.8  # of a stride that failed once: it may only have been going the wrong way
LEAST_SWEEPS = 4  # so that every stride has overshot and come back
MOST_SWEEPS = 40  # enough for scales that are wrong by 20 orders of magnitude
NO_LENGTH = 1e-9  # of a stride: what so short a step changes is noise
SILENT = 1e-3  # log-densities that differ by less over such a step have no noise
MOST_NOISE = 4.0  # an sd of the log-density, above which it is more likely a steep slope

# AdaptiveWalk
SHORT_STEPS = 0.15  # the share of steps that is much shorter, to enter and leave narrow places
SHORTEST_STEP = 0.01  # of the usual length, below which a call is wasted
PROBES = 0.12  # the share of a noisy box's calls that measures the acceptance that noise allows
PROBE_LENGTH = 1e-3  # of a step: short enough that only noise refuses it
LEAST_CEILING = 0.01  # on that acceptance, so that step lengths still have something to aim at
NOISY_STEP = 0.15  # the shortest step with noise, beside the ideal: luck must not shrink it away
GAIN = 3.0  # over the root of a window's length: log step lengths settle within each window
LOG_SHORTEST = -6.0  # the floor on a leap's log length, from which it can still recover
RUNAWAY = 1e100  # a scale that only an improper posterior reaches

# Windows, and the end of warm-up
FIRST_WINDOW = 12  # iterations, and calls per unknown: the fewest that show a covariance
GROWTH = 1.4  # of windows, so that refits are frequent while the fit is poor
KEPT = 0.6  # the newest share of warm-up that fits use, since early draws are less spread
MOST_NUMBERS = 1_000_000  # in one record, which bounds memory
FIT_ROWS = 2000, 100  # draws that a fit uses, or per unknown if more, which bounds its time
SLOWEST = 0.2  # the share of directions that may lag: the very slowest is mostly chance
WALK_DRAWS = 8  # effective draws per unknown for a covariance that is good enough to step by
FIT_DRAWS = 300, 30  # and in all, and more per unknown, for a distribution to draw from
MOST_CALLS = 2500  # per unknown, after which warm-up ends however poor the fit
MOST_ITERATIONS = 150  # the same for many chains, each of which needs time to arrive
FEW = 12  # unknowns, up to which a draw has near neighbours
MANY = 64  # unknowns, beyond which warm-up cannot afford to learn how they interact

# DifferentialEvolution
ARCHIVE = 512  # the fewest draws in the archive, so that differences seldom repeat
WHOLE_SHARE = 0.1  # of steps by a whole difference, which carries a chain between modes
BLUR = 0.05  # of a random walk's step, which lets a finite archive reach every point

# Fitted
LEAST_SHARE = 0.03  # of the calls for each kind of move, in case warm-up misjudged it
TRIAL_SHARE = 0.15  # added to that while the fit is poor or still changing
GREED = 3  # the power of its mean squared jump by which a kind of move shares the rest
LONGEST_JUMP = 6.0  # squared, in sds: one lucky jump must not decide those shares
USUAL = 0.9  # the quantile of target over fit up to which leaps are accepted as usual
TOLERATED_EXCESS = 1.0  # in the log of that ratio, beyond which chains start to stick
RESCUE = 0.8  # the share of leaps that walks replace there
REACH = 10.0  # times the draws' range: further candidates could only upset a simulator

# The mixture
DRAWS_PER_UNKNOWN = 3  # effective ones, below which the walk's covariance is the better guess
OPTIMISM = 1.5  # a parameter's gain by chance, per effective draw: Akaike's 1, and a margin
MOST_FITTED = 4  # components from EM, each of which costs time in every transition
COMPONENT_PRICE = 0.01  # in mean log-density, for that time
EM_ROUNDS = 6  # enough to separate two modes
LIGHTEST = 8  # with the unknowns, half the most degrees of freedom: tails outlast a normal's
SPARE_CANDIDATES = 600  # beyond two per coefficient of the quadratic, to average out its misfit
FURTHEST_PEAK = 100.0  # in sds of the candidates, so that a flat direction has a finite width
EXACT = 0.02  # an error in log-density so small that more draws could not improve the quadratic
TRIAL_WEIGHT = 0.3  # of the quadratic, until the chains have spread enough to judge it

# Extra components
TAIL_FREEDOM = 4  # heavy tails, with a finite variance
DEFENCE = 0.06  # the weight of a wide one, which bounds the harm of a wrong map
PATCH = 0.12  # of one that leans to wherever the fit is light, as on skewed posteriors
LOCAL_WEIGHT = 0.03  # of one at a tail or a visited mode: tried often, at little cost
MOST_TAILS, MOST_MODES = 10, 3  # of those, so that most candidates still come from the main fit
NEIGHBOURS = 4  # per unknown: the fewest draws that shape a component
MODE_EXCESS = 3.0  # log of target over fit at which a chain's place counts as a missed mode
NEGLIGIBLE = 10.0  # log of the mass, below the bulk's, at which a mode that chains left is dropped

# Thin, curved tails
CURVED = 0.5  # a gain in mean log-density over one plain component, which marks such a shape
THIN = 2.0  # that gain on a ridge some ten times thinner than its bend
THIN_EFFORT = 4  # times the usual draws in warm-up there, and the fewest candidates per draw
USUAL_DRAWS, MOST_PASSES = 1000, 12  # per chain, and candidates per draw after a long warm-up
OUTERMOST = 15  # draws at each end of each axis, which thinning would drop
ADVANCE = 0.02  # in sds: less than this, an end is only filling in towards a wall
LATELY = 0.7  # of warm-up so far: an end that has not advanced since then is closed
TAIL_DROP = 3.0  # in log-density, at which an end is closed too: about the last 0.5% of a normal
SPREADING_CALLS = 400  # per window while an end is open, since each refit extends it only a little

# The transport map
UNWARPED = 1e-3  # a bend, per sd, that leaves a coordinate as it is
LOGARITHMIC = 30.0  # a bend, per gap between the draws and zero, that makes the warp a logarithm
QUANTILES = 32  # that stand in for the draws when warps are compared
WARP_WIDTHS = np.geomspace(0.02, 8, 9)  # in sds: from a bound at the draws to a slight skew
WARP_ANCHORS = np.linspace(0, 1, 7)[1:-1]  # among those quantiles: the centres of heavy tails
SINH_BENDS = 3.0, 4.5, 6.0  # per range of the draws: from rounded ends to those of a uniform
MOST_CURVES = 16  # in one coordinate: enough for a ridge that winds twice
ALL_CURVES = 100  # in all coordinates together, which bounds the time of a fit and a transition
THIN_PRICE = 0.15  # the least share of a curve's usual price: what it costs if every draw counts
TURN_ROUNDS = 4  # of Gauss-Newton, by which the direction of a bend has settled
FURTHEST_BEND = 50.0  # sds, beyond which bends go straight on and so cannot overflow
FURTHEST_FUNNEL = 6.0  # and beyond which funnels stop widening
JITTER = 1e-9  # on a covariance's diagonal, so that rounding leaves it positive
