"""The constants that tune the Hamiltonian default. None affects which distribution it samples."""

# Paths. Lengths are angles, in coordinates where the posterior is nearly N(0, I).
TARGET_ACCEPT = 0.8  # Stan's and PyMC's
LANGEVIN_TARGET_ACCEPT = 0.6  # near the optimum of 0.574 (Roberts and Rosenthal, 1998)
LARGEST_STEP = 1.8  # a little past the quarter turn that gives an independent draw
MOST_STEPS = 512  # bounds the cost of a transition
LEAST_JITTER = 0.12  # more would cost a quarter turn its independence
MOST_JITTER = 0.7  # a longer path of one length would take some direction full circle
SMALLEST_SHRINK = 0.03  # of the rare small steps that enter and leave narrow places
MOST_EXTRA_COST = 4  # times the usual steps, beyond which such a path is cut short
MOST_SMALL_STEPS = 0.15  # their share, which is otherwise that of rejections; each costs more
SMALL_STEPS_WHEN_TEMPERED = 0.5  # their share where swaps bring points from other modes
DIVERGENT_ERROR = 1000.0  # in energy, as in Stan and PyMC
FAILED_ERROR = 40.0  # leaves less chance of acceptance than a random number can resolve
FINER = 4  # times more steps in each retry of a failed path
RETRIES = 2  # bounds the cost of a transition
MOST_WALLS = 4  # that a path can bounce off at once, in a corner
WALL_CREDIT = 0.65  # of the target acceptance, for a path that ends beyond; a third then do

# The approach to the bulk.
FORGIVEN = 0.75  # of the energy error of a fall; the rest still rejects a wild step
MOST_LOG_STRETCH = 10.0  # lets steps grow in one window by what a poor metric lacks
SHORTEST_WINDOW = 12  # iterations; half of them must average a chain's level and step
APPROACH_DRAWS = 48  # per window, over all chains: a rough metric, refitted often
MOST_APPROACH_WINDOWS = 80  # an improper posterior rises for ever
PATIENCE = 4  # windows without a rise, after which a lagging chain counts as settled

# The fit of the path.
PATH_DRAWS = 400  # per window, which gives an autocorrelation to within 0.05
MOST_EXTRA_DRAWS = 200  # per window, at two for each unknown
MOST_PATH_WINDOWS = 8  # bounds the cost where longer paths do not help
MOST_FIRST_STEPS = 32  # of a path, until its slow mixing asks for more
GAIN = 0.3  # change of the log-step per unit of excess acceptance; 1 during the approach
SLOW = 0.6  # a lag-1 autocorrelation above which a longer path beats more transitions
WANTED_TURN = 1.2  # of the slowest coordinate; the last of a quarter turn gains little
CLEAR_GROWTH = 1.9  # of a path's length, whose effect stands out from the noise
WORTH_GROWING = 0.25  # the power of its length by which a path's squared travel must grow
STEP_COLLAPSE = 0.6  # a step that falls to this share is answering to the path's length

# Transitions per draw.
WEAK = 0.25  # the most correlation left between draws, so that the ESS is near their number
MOST_SWEEPS = 24  # bounds the cost where nothing mixes
COST_OF_A_DRAW = 1000  # in operations; cheap transitions are worth repeating beside it
WORTH_A_TRIAL = 5  # transitions per draw, from which a window is too short to show a slow drift
TRIAL_DRAWS, TRIAL_LAG = 150, 10  # per chain
HOPELESS = 1 / 240  # decay of correlation per transition that leaves a default run an ESS under 200
AFFORDABLE = 1e7  # operations per draw, about a millisecond; more is spent only where it helps

# The rescue of a lagging chain, in logs of probability.
LITTLE_MASS = 4  # the deficit at which it may climb; without a peak it loses no mode
NO_MASS = 20  # the deficit at which a peak is a trap, and not a mode
UNSEEN_WIDTH = 10  # credited for each coordinate that the chain has not yet crossed
MOST_CLIMBING_STEPS = 200  # gradients; about the cost of a window

# The metric.
LARGEST_DENSE = 40  # unknowns; beyond, a diagonal and a few directions are cheaper
LARGEST_FULL_RANK = 256  # unknowns; beyond, a full fit would cost more than sampling
MOST_DIRECTIONS = 32  # beyond that size
CHUNK = 8  # directions per pass over a vector
WORTH_A_DIRECTION = 1.3  # the factor by which its scale must differ from the diagonal's
HELD_OUT = 0.25  # the share of draws that measure the directions which the rest chose
ROUNDING = 1e-10  # eigenvalues below this share of the largest are noise

# The warp of tails.
NORMAL_KURTOSIS, SUSPECT_SKEW = (2.2, 4.0), 0.6  # spare nearly normal coordinates the search
BENDS = (-2.8, -1.4, -0.7, 0.35, 0.7, 1.4, 2.8)  # those tried, per half of the interquartile range
PRICE_OF_A_STRETCH = 0.1  # per unit of bend
LAST_SOFTENED = 4.0  # the bend times the offset at which a softened side runs straight
MOST_WARP_PASSES = 12  # each maps this share of the columns, and copies all
ROOM_FOR_A_WARP = 1.45  # a better measure leaves too little to gain, as no warp reaches 1
WORTH_A_WARP = 1.25  # the gain that repays an exponential in every step

# Re-centring.
NUDGE = 0.03  # the least step of a finite difference, in standard deviations
AGREEMENT = 0.15  # two nudges that differ by more were disturbed by other elements
COUPLED = 0.2  # the share of such elements at which each is nudged alone
MOST_ROUNDS = 64  # of nudges per map, which bounds their cost
MOST_GROUPS = 4  # of maps that are nudged apart, likewise
