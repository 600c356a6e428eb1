"""Round robins, knock-outs and ratings."""
