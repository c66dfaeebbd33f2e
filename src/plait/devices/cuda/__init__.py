"""The CUDA device: PTX through LLVM, and calls to cuBLAS and cuDNN."""
