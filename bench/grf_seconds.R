# Usage: Rscript grf_seconds.R FILE THREADS
# Prints the seconds taken to fit a causal forest and compute its ATE, CATEs and their variances.
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.matrix(read.csv(arguments[1], header = FALSE))
thread_count <- as.integer(arguments[2])
library(grf)
timing <- system.time({
  forest <- causal_forest(
    table[, -(1:2)], table[, 1], table[, 2], num.threads = thread_count, seed = 1
  )
  average_treatment_effect(forest)
  predict(forest, estimate.variance = TRUE, num.threads = thread_count)
})
cat(timing[["elapsed"]])
