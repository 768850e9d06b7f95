"""Learning by marginal likelihood. docs/learned_prior.md gives the reasons."""
