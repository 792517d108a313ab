"""Search, rules and reranking, over a step function."""
