# R's side of r_structures.py: prints JSON for the files `model` and `data.csv` in a folder.
suppressWarnings(suppressMessages({
  library(glmmTMB)
  library(mgcv)
}))
folder <- commandArgs(trailingOnly = TRUE)[1]
model <- as.list(read.dcf(file.path(folder, "model"))[1, ])
rows <- read.csv(file.path(folder, "data.csv"), stringsAsFactors = TRUE)
rows$all <- factor(1)
if (!is.null(rows$BROOD)) rows$brood <- factor(rows$BROOD)
formula <- as.formula(model$formula)
variables <- strsplit(model$curves, " ")[[1]]

likelihood <- function() {
  if (file.exists(file.path(folder, "K.csv"))) {
    K <<- as.matrix(read.csv(file.path(folder, "K.csv"), row.names = 1))
    dimnames(K) <<- rep(list(paste0("factor(LOCATION)", rownames(K))), 2)
  }
  family <- if (model$family == "nb2") nbinom2 else poisson
  fit <- glmmTMB(formula, rows, family, ziformula = as.formula(model$zero))
  list(origin = paste("glmmTMB", packageVersion("glmmTMB")), llf = -fit$fit$objective)
}

curves <- function() {
  family <- if (model$family == "nb2") nb() else poisson()
  fit <- gam(formula, family, rows, method = "REML", knots = list(month = c(0, 12)))
  one <- function(variable) {
    grid <- rows[rep(1, as.integer(model$points)), ]
    grid[[variable]] <- quantile(rows[[variable]], seq(0, 1, length.out = nrow(grid)))
    term <- paste0("s(", variable, ")")
    found <- predict(fit, grid, type = "terms", terms = term, se.fit = TRUE)
    list(fit = c(found$fit), se = c(found$se.fit), edf = summary(fit)$s.table[term, "edf"])
  }
  origin <- paste("mgcv", packageVersion("mgcv"))
  list(origin = origin, curves = sapply(variables, one, simplify = FALSE))
}

answer <- if (length(variables)) curves() else likelihood()
cat(jsonlite::toJSON(answer, digits = I(if (length(variables)) 4 else 12), auto_unbox = TRUE))
