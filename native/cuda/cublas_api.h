// The part of cublasLt.h that the core uses. A test holds it against the real header.
#pragma once

#include "cuda/driver_api.h"

namespace plait::cuda::cublas {

using Handle = struct OpaqueHandle*;
using Description = struct OpaqueDescription*;
using Layout = struct OpaqueLayout*;
using Preference = struct OpaquePreference*;

struct Algorithm {  // cublasLtMatmulAlgo_t
  uint64_t data[8];
};

struct Choice {  // cublasLtMatmulHeuristicResult_t
  Algorithm algo;
  size_t workspaceSize;
  int state;
  float wavesCount;
  int reserved[4];
};

constexpr int kNotSupported = 15;  // CUBLAS_STATUS_NOT_SUPPORTED

constexpr int kReal32 = 0;        // CUDA_R_32F
constexpr int kReal64 = 1;        // CUDA_R_64F
constexpr int kReal16 = 2;        // CUDA_R_16F
constexpr int kRealBrain = 14;    // CUDA_R_16BF
constexpr int kCompute32 = 68;    // CUBLAS_COMPUTE_32F
constexpr int kCompute64 = 70;    // CUBLAS_COMPUTE_64F
constexpr int kComputeTf32 = 77;  // CUBLAS_COMPUTE_32F_FAST_TF32

constexpr int32_t kAsStored = 0;              // CUBLAS_OP_N
constexpr int32_t kTransposed = 1;            // CUBLAS_OP_T
constexpr uint32_t kAddBias = 4;              // CUBLASLT_EPILOGUE_BIAS
constexpr uint32_t kReduceInComputeType = 2;  // CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE

constexpr int kFirstTransform = 3;   // CUBLASLT_MATMUL_DESC_TRANSA
constexpr int kSecondTransform = 4;  // CUBLASLT_MATMUL_DESC_TRANSB
constexpr int kEpilogue = 7;         // CUBLASLT_MATMUL_DESC_EPILOGUE
constexpr int kBiasPointer = 8;      // CUBLASLT_MATMUL_DESC_BIAS_POINTER
constexpr int kBatchCount = 5;       // CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT
constexpr int kBatchStride = 6;      // CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET
constexpr int kMaxWorkspace = 1;    // CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES
constexpr int kReductions = 3;       // CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK
constexpr int kFirstAlignment = 5;   // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES
constexpr int kSecondAlignment = 6;  // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES
constexpr int kAddendAlignment = 7;  // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES
constexpr int kResultAlignment = 8;  // CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES

struct Api {
  explicit Api(const std::string& path) : library(path) {}

  void check(const char* symbol, int status) const {
    if (status != kSuccess) throw DeviceFault(std::string(symbol) + " failed: " + status_name(status));
  }

  template <typename Signature, typename... Arguments>
  void call(const Import<Signature>& function, Arguments... arguments) const {
    check(function.symbol(), function(arguments...));
  }

  SharedLibrary library;
  Import<const char*(int)> status_name{library, "cublasLtGetStatusName"};
  Import<int(Handle*)> create{library, "cublasLtCreate"};

  Import<int(Description*, int, int)> create_description{library, "cublasLtMatmulDescCreate"};
  Import<int(Description)> destroy_description{library, "cublasLtMatmulDescDestroy"};
  Import<int(Description, int, const void*, size_t)> set_description{
      library, "cublasLtMatmulDescSetAttribute"};

  Import<int(Layout*, int, uint64_t, uint64_t, int64_t)> create_layout{
      library, "cublasLtMatrixLayoutCreate"};
  Import<int(Layout)> destroy_layout{library, "cublasLtMatrixLayoutDestroy"};
  Import<int(Layout, int, const void*, size_t)> set_layout{library,
                                                           "cublasLtMatrixLayoutSetAttribute"};

  Import<int(Preference*)> create_preference{library, "cublasLtMatmulPreferenceCreate"};
  Import<int(Preference)> destroy_preference{library, "cublasLtMatmulPreferenceDestroy"};
  Import<int(Preference, int, const void*, size_t)> set_preference{
      library, "cublasLtMatmulPreferenceSetAttribute"};

  Import<int(Handle, Description, Layout, Layout, Layout, Layout, Preference, int, Choice*, int*)>
      choose{library, "cublasLtMatmulAlgoGetHeuristic"};
  Import<int(Handle, Description, const void*, const void*, Layout, const void*, Layout,
             const void*, const void*, Layout, void*, Layout, const Algorithm*, void*, size_t,
             Stream)>
      multiply{library, "cublasLtMatmul"};
};

}  // namespace plait::cuda::cublas
