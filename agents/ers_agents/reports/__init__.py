"""Tables, charts and their output formats. This package is independent of the result types."""
