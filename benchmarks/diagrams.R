# Times dagitty on the diagram in a file, for diagrams.py. Prints the seconds, then a set a line.
#
# An admissible set separates S from Y. With S as the exposure and its arrows turned into hidden
# common causes, those are exactly dagitty's adjustment sets. The treatment has been removed.
suppressMessages(library(dagitty))
arguments <- commandArgs(trailingOnly = TRUE)
diagram <- dagitty(paste(readLines(arguments[1]), collapse = "\n"))
seconds <- Inf
for (run in seq_len(as.integer(arguments[3]))) {
  used <- system.time(
    sets <- adjustmentSets(diagram, "S", "Y", max.results = as.integer(arguments[2]))
  )
  seconds <- min(seconds, used[["elapsed"]])
}
cat(seconds, "\n")
for (set in sets) cat(set, "\n")
