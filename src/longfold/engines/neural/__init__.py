"""Engines that train a PyTorch network."""
