# Records what R makes of each formula. r_formulas.py calls this with a file to read and one to write.
#
# A matrix is recorded by a few numbers that depend on the data's column `probe`: its rank and the
# squared length of the probe's projection identify its span, and two sums identify its columns.

suppressWarnings(suppressMessages({
  library(jsonlite)
  library(splines)
  library(lme4)
  library(glmmTMB)
}))

paths <- commandArgs(trailingOnly = TRUE)
request <- fromJSON(paths[1])
data <- as.data.frame(request$data, check.names = FALSE)
data$h <- factor(data$h, levels = request$levels$h)
data$o <- factor(data$o, levels = request$levels$o, ordered = TRUE)

span <- function(columns) {
  columns <- as.matrix(columns)
  lengths <- sqrt(colSums(columns^2))
  columns <- columns[, lengths > 1e-9, drop = FALSE]
  if (ncol(columns) == 0) return(c(0, 0))
  parts <- svd(sweep(columns, 2, lengths[lengths > 1e-9], "/"))
  basis <- parts$u[, parts$d > 1e-9, drop = FALSE]
  c(ncol(basis), sum(crossprod(basis, data$probe)^2))
}

fixed_part <- function(formula) {
  frame <- model.frame(formula, data, na.action = na.fail, drop.unused.levels = TRUE)
  model <- attr(frame, "terms")
  columns <- model.matrix(model, frame)
  stopifnot(nrow(columns) == nrow(data), all(is.finite(columns)))
  answer <- list(span = span(columns), offset = sum(model.offset(frame) * data$probe))
  # The columns are promised where every margin is present, and no factor is an ordered column.
  has_margins <- all(attr(model, "factors") < 2)
  if (has_margins && !any(vapply(frame, is.ordered, TRUE)) && answer$span[1] == ncol(columns)) {
    products <- crossprod(columns, data$probe)
    answer$columns <- c(sum(products), sum(products^2))
  }
  answer
}

# Both give the span of each set of correlated effects, over all its clusters.
in_lme4 <- function(formula) {
  frame <- model.frame(reformulas::subbars(formula), data)
  random <- reformulas::mkReTrms(reformulas::findbars(formula), frame)
  blocks <- lapply(random$Ztlist, function(block) span(t(block)))
  c(fixed_part(reformulas::nobars(formula)), list(random = unname(blocks)))
}

in_glmmtmb <- function(formula) {
  model <- glmmTMB(formula, data, family = poisson, doFit = FALSE)
  blocks <- list()
  first <- 0
  for (term in model$condReStruc) {
    places <- matrix(first + seq_len(term$blockSize * term$blockReps), term$blockSize)
    sets <- if (names(term$blockCode) == "diag") split(places, row(places)) else list(c(places))
    blocks <- c(blocks, lapply(sets, function(set) span(model$data.tmb$Z[, set])))
    first <- first + length(places)
  }
  offset <- sum(model$data.tmb$offset * data$probe)
  list(span = span(model$data.tmb$X), offset = offset, random = unname(blocks))
}

readings <- function(text, is_mixed) {
  readers <- if (is_mixed) list(lme4 = in_lme4, glmmTMB = in_glmmtmb) else list(R = fixed_part)
  attempt <- function(reader) {
    tryCatch(suppressMessages(suppressWarnings(reader(as.formula(text)))), error = function(e) NULL)
  }
  Filter(Negate(is.null), lapply(readers, attempt))
}

versions <- c(R.version.string, paste(c("lme4", "glmmTMB"),
                                      c(packageVersion("lme4"), packageVersion("glmmTMB"))))
answers <- unname(Map(readings, request$formulas, request$is_mixed))
write_json(list(versions = versions, answers = answers), paths[2], auto_unbox = TRUE, digits = I(9))
