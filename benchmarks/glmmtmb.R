# Times one fit by glmmTMB, from a frame to standard errors; glmmtmb.py writes the settings.
suppressMessages(library(glmmTMB))
settings <- as.list(read.dcf(commandArgs(trailingOnly = TRUE)[1])[1, ])
frame <- read.csv(settings$data, stringsAsFactors = TRUE)
control <- glmmTMBControl(parallel = as.integer(settings$threads))

fit_to <- function(rows) {
  glmmTMB(
    as.formula(settings$formula), rows, get(settings$family), control = control,
    ziformula = as.formula(settings$zero), dispformula = as.formula(settings$dispersion)
  )
}

invisible(suppressWarnings(glmmTMB(y ~ x1, head(frame, 200), poisson)))  # loads the code
seconds <- system.time({
  fit <- fit_to(frame)
  errors <- sqrt(diag(vcov(fit)$cond))
})
cat(sprintf("%.15g", c(seconds[["elapsed"]], -fit$fit$objective, errors)))
