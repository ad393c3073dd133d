# R's side of r_reports.py: prints JSON for the files `model` and `data.csv` in a folder.
suppressWarnings(suppressMessages({
  library(glmmTMB)
  library(emmeans)
}))
invisible(Sys.setlocale("LC_COLLATE", "C"))  # the same order of levels as Python's sorting
folder <- commandArgs(trailingOnly = TRUE)[1]
model <- as.list(read.dcf(file.path(folder, "model"))[1, ])
rows <- read.csv(file.path(folder, "data.csv"), stringsAsFactors = TRUE)
fit <- eval(bquote(glmmTMB(.(as.formula(model$formula)), rows, family = .(model$family))))

means <- suppressMessages(emmeans(fit, as.formula(model$means), type = "response", offset = 0))
numbers <- function(table, columns) unname(as.matrix(as.data.frame(table)[columns]))
last <- function(table) ncol(as.data.frame(table)) - c(4, 3, 1, 0)  # estimate, error and limits
table <- confint(means)
pair_table <- confint(pairs(means))
display <- as.data.frame(multcomp::cld(means, Letters = letters))
key <- function(frame) do.call(paste, as.data.frame(frame)[names(means@levels)])

packages <- c("glmmTMB", "emmeans", "performance")
versions <- sapply(packages, function(name) format(packageVersion(name)))
answer <- list(
  origin = paste(packages, versions, collapse = ", "),
  means = numbers(table, last(table)),
  ratios = numbers(pair_table, last(pair_table)[-2]),
  pvalues = I(summary(pairs(means))$p.value),
  holm = I(summary(pairs(means, adjust = "holm"))$p.value),
  letters = gsub(" ", "", display$.group[match(key(table), key(display))])
)
if (model$shares == "True") {
  r2 <- performance::r2_nakagawa(fit)
  icc <- performance::icc(fit, by_group = TRUE)$ICC
  answer$shares <- unname(c(r2$R2_marginal, r2$R2_conditional, icc))
}
cat(jsonlite::toJSON(answer, digits = I(7), auto_unbox = TRUE))
