# One job in rstanarm, with its default priors. Arguments: FOLDER OUTPUT DRAWS.
#
# Chosen in rstanarm's favour: the QR decomposition; one chain per core; 400 warm-up steps (the
# default is 1,000); adapt_delta 0.8 (the default is 0.95); no mean_PPD; the arm coded -1/2 and
# 1/2; prediction for distinct target rows only. The trial is given by row, as it comes.

suppressPackageStartupMessages(library(rstanarm))

arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
draws <- as.integer(arguments[3])
job <- jsonlite::fromJSON(file.path(folder, "job.json"))

trial <- read.csv(file.path(folder, "trial.csv"), stringsAsFactors = TRUE)
trial$arm <- trial$arm - 0.5
formula <- paste0("y ~ arm * (", paste(job$modifiers, collapse = " + "), ")")
if (job$sites) formula <- paste(formula, "+ (1 | site) + (0 + arm | site)")
warmup <- min(400, 2 * draws)
settings <- list(
  formula = as.formula(formula), data = quote(trial),
  family = switch(job$family,
    gaussian = gaussian(), bernoulli = binomial(),
    negativebinomial = neg_binomial_2(), gamma = Gamma(link = "log")
  ),
  QR = TRUE, adapt_delta = 0.8,
  chains = 2, cores = 2, warmup = warmup, iter = warmup + draws, seed = 1, refresh = 0
)
# stan_glmer does not take mean_PPD.
if (!job$sites) settings$mean_PPD <- FALSE
fit <- do.call(if (job$sites) "stan_glmer" else "stan_glm", settings)

target <- read.csv(file.path(folder, "target.csv"), stringsAsFactors = TRUE)
key <- do.call(paste, target)
first <- !duplicated(key)
people <- tabulate(match(key, key[first]))
target <- target[first, , drop = FALSE]
predict_arm <- function(arm) posterior_epred(fit, newdata = cbind(target, arm = arm), re.form = NA)

set.seed(1)
difference <- t(predict_arm(0.5) - predict_arm(-0.5))
# A gamma of shape 1 is an exponential, which R draws faster.
draw_weights <- if (all(people == 1)) rexp else function(n) rgamma(n, people)
effect <- vapply(seq_len(ncol(difference)), function(draw) {
  weights <- draw_weights(length(people))
  sum(weights * difference[, draw]) / sum(weights)
}, numeric(1))

# With every draw asked for, the rows come chain by chain and in order.
write.table(matrix(effect, nrow = 2, byrow = TRUE), arguments[2], row.names = FALSE, col.names = FALSE)
cat(jsonlite::toJSON(list(mean = mean(effect), sd = sd(effect)), auto_unbox = TRUE, digits = NA), "\n")
