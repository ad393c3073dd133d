# glmmTMB's side of real_data.py: for each NAME.model and NAME.csv in a folder, writes NAME.fit.
suppressMessages(library(glmmTMB))
invisible(Sys.setlocale("LC_COLLATE", "C"))  # the same reference levels as Python's sorting
folder <- commandArgs(trailingOnly = TRUE)[1]

rows <- function(component, term, estimate, std_error = NA) {
  if (length(estimate)) data.frame(component, term, estimate, std_error, row.names = NULL)
}

# `block` is the name that TMB gives a part's coefficients. Collinear columns are not in it.
coefficients <- function(fit, component, estimates, block) {
  errors <- rep(NA, length(estimates))
  if (!is.null(fit$sdr)) {
    errors[!is.na(estimates)] <- sqrt(diag(fit$sdr$cov.fixed))[names(fit$fit$par) == block]
  }
  rows(component, names(estimates), estimates, errors)
}

spreads <- function(blocks, prefix) {
  describe_block <- function(group, block) {
    sd <- attr(block, "stddev")
    rbind(
      rows("sd", paste0(prefix, group, "|", names(sd)), sd),
      rows("corr", group, attr(block, "correlation")[lower.tri(block)])
    )
  }
  do.call(rbind, unname(Map(describe_block, names(blocks), blocks)))
}

describe <- function(fit, family) {
  direction <- if (endsWith(family, "nbinom2")) -1 else 1  # its theta is 1 / alpha
  rbind(
    coefficients(fit, "count", fixef(fit)$cond, "beta"),
    coefficients(fit, "zero", fixef(fit)$zi, "betazi"),
    coefficients(fit, "dispersion", direction * fixef(fit)$disp, "betadisp"),
    spreads(VarCorr(fit)$cond, ""),
    spreads(VarCorr(fit)$zi, "zero:"),
    rows("llf", "llf", -fit$fit$objective),  # logLik() is NA where the Hessian is indefinite
    rows("converged", "converged", as.numeric(fit$fit$convergence == 0 && !isFALSE(fit$sdr$pdHess)))
  )
}

# A model whose likelihood has several maxima may give the zero part's starting values.
fit_model <- function(model, data, family = model$family, ...) {
  start <- if (nzchar(model$start)) list(betazi = scan(text = model$start, quiet = TRUE))
  glmmTMB(
    as.formula(model$formula, environment()), data, get(family),
    ziformula = as.formula(model$zero), dispformula = as.formula(model$dispersion),
    weights = frequency, start = start, ...
  )
}

# With random terms and hundreds of rows, compois takes minutes from the default start. So the
# optimiser starts from glmmTMB's own NB2 fit, in coordinates where that fit's curvature is about 1,
# and the standard errors are left out.
fit_after_nb2 <- function(model, data) {
  pilot <- fit_model(model, data, "nbinom2")
  origin <- pilot$fit$par
  is_dispersion <- names(origin) == "betadisp"
  hessian <- optimHess(origin, pilot$obj$fn, pilot$obj$gr)
  hessian[is_dispersion, ] <- hessian[, is_dispersion] <- 0  # the families do not share it
  curvature <- eigen(hessian, symmetric = TRUE)
  axes <- curvature$vectors %*% diag(1 / sqrt(pmax(curvature$values, 0.3)))
  origin[is_dispersion] <- 3
  optimise <- function(par, fn, gr, ...) {
    at <- function(u) origin + drop(axes %*% u)
    slopes <- function(u) drop(gr(at(u)) %*% axes)
    found <- nlminb(0 * par, function(u) fn(at(u)), slopes, control = list(rel.tol = 1e-9))
    modifyList(found, list(par = at(found$par)))
  }
  fit_model(model, data, se = FALSE, control = glmmTMBControl(optimizer = optimise))
}

for (path in list.files(folder, "\\.model$", full.names = TRUE)) {
  result <- sub("model$", "fit", path)
  if (file.exists(result)) next
  model <- as.list(read.dcf(path)[1, ])
  data <- read.csv(sub("model$", "csv", path), na.strings = "", stringsAsFactors = TRUE)
  is_slow <- model$family == "compois" && grepl("\\|", model$formula) && nrow(data) > 500
  fit <- if (is_slow) fit_after_nb2(model, data) else fit_model(model, data)
  write.csv(describe(fit, model$family), result, row.names = FALSE)
}
versions <- sapply(c("glmmTMB", "TMB"), function(name) paste(name, packageVersion(name)))
cat(paste("R", getRversion()), versions, sep = ", ")
