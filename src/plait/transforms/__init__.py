"""Device-independent passes over the graph IR, and the analyses that they use."""
