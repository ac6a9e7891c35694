# Rscript make.R, in this folder, remakes the two other files.
suppressMessages({library(metafor); library(metadat)})
assink <- as.data.frame(dat.assink2016)[c("study", "esid", "yi", "vi", "year")]
write.csv(assink, "assink2016.csv", row.names = FALSE, quote = FALSE)

three_level <- function(yi, vi, cluster, mods = ~ 1) {
  row <- seq_along(yi)
  fit <- rma.mv(yi, vi, mods = mods, random = ~ 1 | cluster / row, test = "t", dfs = "contain")
  effects <- ranef(fit)$cluster
  numbers <- list(
    mu = c(fit$beta), se = fit$se, lower = fit$ci.lb, upper = fit$ci.ub,
    tau_cluster = sqrt(fit$sigma2[1]), tau = sqrt(fit$sigma2[2]), Q = fit$QE,
    alpha = effects$intrcpt[match(unique(cluster), rownames(effects))]
  )
  each <- sapply(numbers, function(x) paste(signif(x, 10), collapse = ", "))
  paste0("{\n", paste0('    "', names(numbers), '": [', each, "]", collapse = ",\n"), "\n  }")
}
schools <- dat.konstantopoulos2011
cat(file = "expected.json", sep = "", '{\n  "tool": "metafor ', format(packageVersion("metafor")),
    ', rma.mv by REML",\n  "source": "Konstantopoulos (2011) and Assink and Wibbelink (2016), ',
    'from the R package metadat ', format(packageVersion("metadat")), '",',
    '\n  "konstantopoulos2011": ', three_level(schools$yi, schools$vi, schools$district),
    ',\n  "assink2016": ', three_level(assink$yi, assink$vi, assink$study),
    ',\n  "assink2016 by year": ', three_level(assink$yi, assink$vi, assink$study, ~ assink$year),
    "\n}\n")
