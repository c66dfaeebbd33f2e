// Convolutions, by cuDNN's graph API.
#pragma once

#include <memory>

#include "cuda/cuda_driver.h"
#include "cuda/cudnn_api.h"
#include "cuda/element.h"

namespace plait::cuda {

// A launch's last buffer is the output. Its scalars are the shapes of the input, the weight and the
// output, each with its channels second however it is stored. Then come the padding of each side,
// the strides and the dilations, for each of two or three spatial axes.
struct ConvolutionForm {
  Element element;
  bool allows_tf32;
  bool has_channels_last;  // in all three tensors
  size_t input, weight;    // buffers
};

// The library on one GPU.
class Cudnn : public std::enable_shared_from_this<Cudnn> {
 public:
  Cudnn(const std::string& path, const CudaDriver& gpu) : api(path), driver(gpu) {}

  std::unique_ptr<Operation> convolution(const ConvolutionForm& form);

  // Made by the first launch, which is in no capture, and kept until the process ends.
  cudnn::Handle handle();

  const cudnn::Api api;
  const CudaDriver& driver;

 private:
  cudnn::Handle handle_ = nullptr;
};

}  // namespace plait::cuda
