"""The constants of the learners, the nuisance stacks and the CATE stage, each with its reason.

The networks and the splines have files of their own. Size limits stay beside the code that enforces
them, and the conventions of inference beside the estimates. ``bench/accuracy/test_ablation.py``
measures what is lost without each component.
"""

from nnci._shrinkage import SpikeAndSlabPrior

# The piecewise-linear encoding --------------------------------------------------------------------

# The bin count is the cube root of the row count, as in a histogram, up to these memory limits.
MAX_BINS, MAX_PIECES, MAX_INPUT_CELLS = 32, 800, 250_000_000
# With fewer rows for each piece, the pieces would fit noise.
MIN_ROWS_PER_PIECE = 4
# Models extrapolate up to this many standard deviations beyond the training range.
EXTRAPOLATION_MARGIN = 2

# Bayesian regressions -----------------------------------------------------------------------------

# A CATE is the mean of the posterior draws, less this proportion at each end. A term that few rows
# inform is drawn from its prior, and one such draw would otherwise look like an effect.
TRIMMED_PROPORTION = 0.2
# The prior scale of a coefficient, in outcome standard deviations or on the link's scale.
COEFFICIENT_SCALES = {"identity": 0.3, "log": 0.3, "logit": 0.45}
# Above this many slopes, ridge regression gives every arm the same slopes.
MAX_RIDGE_SLOPES = 800
# A two-part model needs this many positive outcomes in each training set.
MIN_POSITIVE_COUNT = 30

# Bounds on predictions ----------------------------------------------------------------------------

# A stacked prediction stays at least this fraction as far from a bound as the link's own does.
MIN_BOUND_DISTANCE = 0.25
# No risk is so small that all the rows together would expect fewer events than this.
MIN_EXPECTED_EVENTS = 0.01

# Cell means ---------------------------------------------------------------------------------------

# With smaller cells of equal covariates, the other learners' errors are below the sampling error.
MIN_MEAN_CELL_SIZE = 100

# Boosted trees ------------------------------------------------------------------------------------

# One leaf for this many training rows, within a range: small tables support only shallow trees.
REGRESSION_ROWS_PER_LEAF, CLASSIFICATION_ROWS_PER_LEAF, LEAF_COUNT_RANGE = 120, 150, (4, 31)
# Small leaves capture a rare discontinuity. The other two keep the trees as fast as the networks.
MIN_LEAF_SIZE, TREE_LEARNING_RATE, MAX_TREES = 10, 0.15, 200
# With a smaller class, early stopping would have almost none of its rows to validate on.
MIN_CLASS_SIZE = 20


def get_propensity_split_count(row_count: int) -> int:
    """Return how many splits to average. The seed moves an estimate mostly via the propensity."""
    return min(max(30_000 // row_count, 1), 3)


# Subsamples, which keep the time linear in the rows -----------------------------------------------

# The size of the neighbours' reference set, and of each learner's training set.
MAX_REFERENCE_ROWS, MAX_TRAINING_ROWS = 50_000, 200_000
# The rows that place the bins, fit the additive models and compare the folds' models.
MAX_SUBSAMPLE_ROWS = 20_000
# Rows with a frequency are expanded in full up to the first total, which a fit handles in seconds.
# Above it they are expanded to about the second count, and the repeats keep a frequency.
MAX_EXPANDED_ROWS, REPLICATED_ROW_COUNT = 10_000, 2_000

# Stacking and calibration -------------------------------------------------------------------------

# Predicted heterogeneity is noise with probability one half. Where real, its scale is about right.
CALIBRATION_SLOPE_PRIOR = SpikeAndSlabPrior(slab_probability=0.5, mean=0.85, sd=0.35)
# Heterogeneity that exceeds its own posterior noise, as a link's does, is already shrunk.
POSTERIOR_SLOPE_PRIOR = SpikeAndSlabPrior(slab_probability=0.97, mean=1, sd=0.1)
# That prior applies in full once the CATEs' variance is this fraction of their posterior variance.
CLEAR_HETEROGENEITY_RATIO = 1 / 3
# Heterogeneity with a standard deviation under this many standard errors of the ATE is dropped.
NEGLIGIBLE_HETEROGENEITY = 0.5
# The prior CATE weight of a learner with no outcome weight. Under twice this, a weight becomes 0.
MIN_ENSEMBLE_WEIGHT = 0.02
# Averaging the folds' models already removes part of what the neighbours' residuals correct.
RESIDUAL_CORRECTION_PRIOR = SpikeAndSlabPrior(slab_probability=0.03, mean=0.6, sd=0.4)
# Local structure is usually common to the arms, and then adds only noise to their difference.
CORRECTED_EFFECT_PRIOR = SpikeAndSlabPrior(slab_probability=0.1, mean=0.9, sd=0.3)
# Heterogeneity is identified where the arms overlap at least this well, relative to their average.
MIN_RELATIVE_OVERLAP = 0.04
# The overlap factor rises from 0 to 1 between these proportions of identified heterogeneity.
OVERLAP_FACTOR_RANGE = (0.1, 0.3)
# A larger logit, or a larger stacking weight on logits, indicates separation.
MAX_LOGIT, MAX_LOGIT_WEIGHT = 12, 2

# CATE intervals -----------------------------------------------------------------------------------

# A row is supported if each arm has a row within this distance, in log odds and outcome SDs.
SUPPORT_CALIPER = 0.5
# Outside the support the data can't bound the error. By convention it grows, in outcome SDs, by
# this much for each unit of log odds, and for each SD of an outcome or a covariate.
EXTRAPOLATION_ERROR_PER_LOGIT, EXTRAPOLATION_ERROR_PER_SD = 0.1, 0.5
# Columns are collinear where a principal component has a standard deviation below this.
COLLINEAR_COMPONENT_SD = 0.25
# The correction from the robust intercept to the least-squares one is zero below this z-score.
TAIL_EFFECT_THRESHOLD = 1.5
# A residual beyond this many standard deviations belongs to the tails.
OUTLIER_Z_SCORE = 3
# Heterogeneity in the tails is rarely detected while its standard deviation is below this many
# standard errors of the tails' average effect, so the intervals allow for that much.
TAIL_DETECTION_LIMIT = 3

# Fixed effects ------------------------------------------------------------------------------------

# Penalised models can't estimate each of this many categories with under this many rows each.
MIN_STRATUM_COUNT, MIN_ROWS_PER_ONE_HOT_CATEGORY = 10, 100
# A stratum of at least this size may be split between folds.
MIN_SPLIT_STRATUM_SIZE = 20
# Integers that identify the clusters are strata if this proportion of rows have several arms there.
MIN_COMPARABLE_PROPORTION = 0.25
# A declared trial is blocked by a covariate if this proportion of rows have every arm in theirs.
MIN_BLOCKED_PROPORTION = 0.95
# A stratum's observation rate is shrunk towards its arm's, as by this many further rows.
STRATUM_PRIOR_SIZE = 4

# Missing covariates -------------------------------------------------------------------------------

# The additive model's relative error in the bias that missing covariates leave.
ADDITIVE_MODEL_ERROR = 0.25
# It is larger with missing outcomes, since a missing covariate may have influenced the dropout.
ADDITIVE_MODEL_ERROR_WITH_DROPOUT = 0.6
# The additive model also takes up to this many products of two covariates.
MAX_INTERACTIONS = 30
# Incomplete rows may truly differ in their effect, by about this fraction of that bias.
INCOMPLETE_ROW_EFFECT_DIFFERENCE = 1 / 3
# Complete cases can be weighted up only where the probability of being complete is at least this,
MIN_COMPLETE_CASE_PROBABILITY = 0.05
# for all but this proportion of the table, and only if each arm keeps this many rows.
MAX_UNREPRESENTED_PROPORTION, MIN_COMPLETE_CASES = 0.02, 30
# The levels of the tests for informative missingness. In a trial with every outcome observed, a
# false positive costs only precision. Elsewhere the covariate may be needed to remove confounding
# or attrition bias, so that level is familywise.
TRIAL_MISSINGNESS_LEVEL, FAMILYWISE_MISSINGNESS_LEVEL = 0.01, 0.001
