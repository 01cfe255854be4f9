"""Says how far an ensemble's answers can be trusted: stops, scores, thresholds and novelty."""
