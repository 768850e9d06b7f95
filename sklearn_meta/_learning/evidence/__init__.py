"""Learning by marginal likelihood. docs/method.md gives the reasons."""
