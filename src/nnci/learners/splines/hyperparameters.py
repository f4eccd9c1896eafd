"""Hyperparameters of the spline sampler and of the noise model."""

# Sampler ------------------------------------------------------------------------------------------

# A chain keeps one draw from each iteration after the burn-in.
ITERATION_COUNT = 40
BURN_IN = 16
# Three times as many moves reduce the error by less than 2%.
MOVES_PER_ITERATION = 400
# A propensity model gives no intervals, so it needs fewer draws.
PROPENSITY_ITERATION_COUNT = 24
# A move costs O(rows * terms). Each fold's chain takes its own subsample of a larger table.
MAX_TERMS = 80
MAX_TRAINING_ROWS = 20_000
# At prediction, a term is clipped at this multiple of its largest magnitude in training.
TERM_BOUND_FACTOR = 1.5

# Prior --------------------------------------------------------------------------------------------

# The prior means of the numbers of main-effect terms and of treatment-effect terms.
EXPECTED_TERM_COUNTS = (8, 2)
# Coefficients have a Student's t prior.
COEFFICIENT_DEGREES_OF_FREEDOM = 3
# Each arm's intercept has a Cauchy prior, whose scale is this multiple of the coefficients'.
INTERCEPT_SCALE_FACTOR = 3
# Concentrations of the Dirichlet priors on a factor's column and shape, and on a term's contrast.
COLUMN_CONCENTRATION = 10
SHAPE_CONCENTRATION = 10
CONTRAST_CONCENTRATION = 3
# The prior odds of the linear shape against one other shape.
LINEAR_SHAPE_ODDS = 4
# A priori, one term in this many is an interaction.
TERMS_PER_INTERACTION = 4

# Noise model --------------------------------------------------------------------------------------

# The iterations of the outcome's chain before which the noise is re-estimated.
NOISE_UPDATE_ITERATIONS = (3, 9, 16)
# The length of the log-scale model's chain.
NOISE_ITERATION_COUNT = 6
NOISE_MOVES_PER_ITERATION = 200
# The log-scale model caps an absolute residual at this multiple of the mean absolute residual.
MAX_RESIDUAL_RATIO = 8
# Bounds on the centered log scale, and therefore on the precision weights.
LOG_SCALE_LIMITS = (-2, 3)
# Enough neighbors to estimate a variance with a relative error of about 10%.
NOISE_NEIGHBOR_COUNT = 200
# The candidate proportions of rows to winsorize in each tail.
WINSORIZED_PROPORTIONS = (0, 0.005, 0.02, 0.06, 0.15)
# Residuals are winsorized only if that multiplies their variance by less than this.
MAX_WINSORIZED_VARIANCE_RATIO = 0.9
# An outcome with a larger point mass doesn't follow a location-scale model, and isn't winsorized.
MAX_POINT_MASS = 0.1
# The level of the tests that the outliers depend on the arm. A false positive costs only precision.
ARM_DEPENDENCE_LEVEL = 0.01
# Rows winsorized in each tail of a least-squares fit, so that no term fits a few outliers alone.
MAX_CLIPPED_ROWS = 10
