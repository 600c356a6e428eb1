"""Policy evaluation: matches, tournaments, recorded games, benchmarks and analysis."""
