"""Layer 2: the immutable chorus, and how one is built and applied."""
