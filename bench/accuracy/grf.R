# Usage: Rscript grf.R DIRECTORY SEED TUNE
# Reads train.csv (y, t, covariates) and test.csv from DIRECTORY.
arguments <- commandArgs(trailingOnly = TRUE)
read_matrix <- function(name) as.matrix(read.csv(file.path(arguments[1], name), header = FALSE))
train <- read_matrix("train.csv")
forest <- grf::causal_forest(
  train[, -(1:2), drop = FALSE], train[, 1], train[, 2],
  tune.parameters = arguments[3], num.threads = 1, seed = as.integer(arguments[2])
)
prediction <- predict(forest, read_matrix("test.csv"), estimate.variance = TRUE, num.threads = 1)
write.csv(prediction[c("predictions", "variance.estimates")], stdout(), row.names = FALSE)
