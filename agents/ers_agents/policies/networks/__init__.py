"""Inference for the MLP, the LSTM and torch modules."""
