"""Plait on a GPU, beside torch.compile and JAX. It needs no download."""
