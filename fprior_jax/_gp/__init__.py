"""GP algebra on the host: the evidence, Bayesian linear regression and Gaussian approximations."""
