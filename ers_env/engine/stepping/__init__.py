"""The kernels that step a batch of tables."""
