# Times one call on the frame `rows`, with one thread and with two; test_structures.py writes both.
suppressMessages({
  library(glmmTMB)
  library(mgcv)
})
settings <- as.list(read.dcf(commandArgs(trailingOnly = TRUE)[1])[1, ])
frame <- read.csv(settings$data)
seconds <- function(threads, rows) system.time(vcov(eval(str2lang(settings$call))))[["elapsed"]]
invisible(suppressWarnings(seconds(1, head(frame, 500))))  # loads the code
cat(min(seconds(1, frame), seconds(2, frame)))
