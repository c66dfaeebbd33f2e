"""The user-facing API: models, jitted functions, eager tensors and the PyTorch back end."""
