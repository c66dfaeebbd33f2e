"""The back end of `torch.compile`. Importing any of it imports PyTorch."""
