# glmmTMB's side of real_data.py: for each NAME.model and NAME.csv in a folder, writes NAME.fit.
suppressMessages(library(glmmTMB))
invisible(Sys.setlocale("LC_COLLATE", "C"))  # the same reference levels as Python's sorting
folder <- commandArgs(trailingOnly = TRUE)[1]
families <- list(poisson = poisson, nb1 = nbinom1, nb2 = nbinom2)

rows <- function(component, term, estimate, std_error = NA) {
  if (length(estimate)) data.frame(component, term, estimate, std_error, row.names = NULL)
}

coefficients <- function(component, table) rows(component, rownames(table), table[, 1], table[, 2])

spreads <- function(group, block) {
  sd <- attr(block, "stddev")
  rbind(
    rows("sd", paste0(group, "|", names(sd)), sd),
    rows("corr", group, attr(block, "correlation")[lower.tri(block)])
  )
}

describe <- function(fit, family) {
  tables <- summary(fit)$coefficients
  blocks <- VarCorr(fit)$cond
  rbind(
    coefficients("count", tables$cond),
    coefficients("zero", tables$zi),
    do.call(rbind, unname(Map(spreads, names(blocks), blocks))),
    rows("dispersion", family, switch(family, nb1 = sigma(fit), nb2 = 1 / sigma(fit))),
    rows("llf", "llf", -fit$fit$objective),  # logLik() is NA where the Hessian is indefinite
    rows("converged", "converged", as.numeric(fit$fit$convergence == 0 && fit$sdr$pdHess))
  )
}

for (path in list.files(folder, "\\.model$", full.names = TRUE)) {
  result <- sub("model$", "fit", path)
  if (file.exists(result)) next
  model <- readLines(path)
  data <- read.csv(sub("model$", "csv", path), na.strings = "", stringsAsFactors = TRUE)
  formula <- as.formula(model[2])
  fit <- glmmTMB(formula, data, families[[model[1]]], ziformula = as.formula(model[3]))
  write.csv(describe(fit, model[1]), result, row.names = FALSE)
}
versions <- sapply(c("glmmTMB", "TMB"), function(name) paste(name, packageVersion(name)))
cat(paste("R", getRversion()), versions, sep = ", ")
