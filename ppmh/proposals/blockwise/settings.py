"""The numbers that tune the blockwise move. The accept rule is exact whatever they are."""

from ppmh.proposals.gradient_free.settings import (  # noqa: F401
    GREED,
    GROWTH,
    JITTER,
    KEPT,
    LONGEST_JUMP,
    NOISY_STEP,
    SHORT_STEPS,
    SHORTEST_STEP,
)

MOST_SEPARATE_FITS = 4  # steps with a full fit of their own, each of which adds to compile time

# The search for each axis's scale
FIRST_STRIDE = 0.1  # of the start's size
TOLERATED_FALL = 3.0  # in log-density, over one stride: more than a usable estimate's noise
SHRINK, GROW = (0.1, 0.7), (1.4, 5.0)  # the range of each change to a stride
SEARCH_SWEEPS, MOST_SEARCHES = 6, 10  # in a window, and such windows

# Windows
FIRST_DRAWS, FEWEST_ITERATIONS = 80, 12  # in the first window, over all chains and in each
GAIN = 0.15  # on the log of a step's length
DRAWS = 100, 50  # effective ones that end warm-up: in all, and more per element of a group
MOST_DRAWS, MOST_ITERATIONS = 5000, 300  # after both of which it ends however poor the fit
FIT_ROWS = 1000  # draws that a fit uses, which bounds its time
LEAST_SHARE = 0.1  # of the calls for walks and for leaps, in case warm-up misjudged either
LONGEST_MEMORY = 3.0  # draws per effective draw, beyond which a group moves more often
MOST_REPEATS = 12  # moves of one group per draw
ELEMENTS_PER_MOVE = 3  # in warm-up, a larger group moves more often
FREE_MOVES = 2  # per element and draw, of parents, whose moves call nothing
SPARE_MOVES = 0.15  # the fewest with calls for them, in case warm-up missed the neck of a funnel
SPARE_MOVES_PER_VOLUME = 3  # more of those, per sd of the log of a frame's volume

# The frames
FRAMING = 3  # first windows' worth of iterations in the bulk, after which frames stay as they are
MOST_SHARED_INPUTS = 12  # of a group's calls, beyond which its quadratic has too many terms
RIDGE = 1e-3  # on the quadratic's standardised terms, some of which may not vary
POOR_FRAME = 0.1  # in log volume: what a frame must cost its group before it is dropped

# The mixtures
FITTED_PARTS, EM_ROUNDS = 3, 8  # enough for a skew, a bend or a second mode
FITTED_SHARE = 0.75  # of their weight, where they fit better than one component
WIDE_SHARE, WIDTH = 0.07, 2.0  # of a component that reaches the tails, and its relative scale
