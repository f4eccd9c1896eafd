# Usage: Rscript peers.R DATA.csv CASES.json. The last two columns are treatment and outcome.
# A case has nnci's arguments and a "package". Prints each one's result and CPU time as JSON.
# A "fast" case has the package's quickest settings. MatchIt's then times the regression that it advises.
suppressMessages({
  library(Matching)
  library(MatchIt)
})
paths <- commandArgs(TRUE)
table <- read.csv(paths[1])
X <- as.matrix(table[, seq_len(ncol(table) - 2)])
t <- table[[ncol(table) - 1]]
y <- table[[ncol(table)]]
estimands <- c(treated = "ATT", control = "ATC", all = "ATE")

run_matching <- function(case) {
  on <- X
  if (case$distance == "propensity") {
    control <- glm.control(epsilon = if (isTRUE(case$fast)) 1e-8 else 1e-12)
    on <- glm(t ~ X, family = binomial, control = control)$linear.predictors
  }
  result <- Match(
    y, t, on, Z = X, estimand = estimands[[case$population]], M = case$k,
    Weight = if (case$distance == "mahalanobis") 2 else 1, replace = case$replace,
    exact = if (length(case$exact)) colnames(X) %in% case$exact, caliper = case$caliper,
    BiasAdjust = case$bias_correction, Var.calc = case$variance_neighbors,
    ties = !isTRUE(case$fast), version = if (isTRUE(case$fast)) "fast" else "standard",
    distance.tolerance = case$tolerance
  )
  list(value = result$est[1], std_error = result$se)
}

run_matchit <- function(case) {
  formula <- reformulate(colnames(X), names(table)[ncol(table) - 1])
  on <- list(distance = "glm", link = "linear.logit")
  if (case$distance == "mahalanobis") {
    on <- list(distance = "mahalanobis")
    if (!isTRUE(case$fast)) {
      # By itself, MatchIt pools the covariances within the arms.
      on <- list(distance = mahalanobis_dist(formula, table, var = cov(X)))
    }
  }
  result <- do.call(matchit, c(
    list(formula, table, ratio = case$k, replace = case$replace, m.order = case$order,
         caliper = case$caliper, exact = unlist(case$exact)),
    on
  ))
  if (isTRUE(case$fast)) {
    seconds <- system.time({
      rows <- match_data(result, data = table)
      fit <- lm(reformulate(c("t", colnames(X)), "y"), rows, weights = weights)
      if (case$replace) sandwich::vcovHC(fit) else sandwich::vcovCL(fit, rows$subclass)
    }, gcFirst = FALSE)
    return(list(estimate_seconds = sum(seconds[1:2])))
  }
  list(matches = matrix(as.integer(result$match.matrix), ncol = case$k) - 1L)
}

results <- lapply(jsonlite::read_json(paths[2]), function(case) {
  run <- if (case$package == "Matching") run_matching else run_matchit
  seconds <- system.time(result <- suppressWarnings(run(case)))
  c(result, seconds = sum(seconds[1:2]))
})
cat(jsonlite::toJSON(results, auto_unbox = TRUE, digits = I(12), na = "null", null = "null"))
