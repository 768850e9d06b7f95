"""Layer 4: scorers, certificates and searches."""
