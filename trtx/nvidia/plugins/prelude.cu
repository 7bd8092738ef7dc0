// What a plugin's kernel sees. Before this come TRTX_INPUTS and TRTX_OUTPUTS, the most that it has of each,
// and `struct Fields`. It includes no header, so that NVRTC compiles it from a pip install.

struct Tensor {
    void* data;
    int rank;
    short half;           // 1 for FP16, else 0
    short block;          // 2^block channels lie together, and stride[1] is between such blocks
    int shape[8];         // as the netdef has it, whatever the layout in memory
    long long stride[8];  // in elements

    __host__ __device__ long long size() const {
        long long count = 1;
        for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
        return count;
    }

    template <class Element>
    __device__ Element* as() const { return static_cast<Element*>(data); }

    // The FP32 or FP16 element this far into memory, as a float.
    __device__ float operator[](long long offset) const {
        if (!half) return static_cast<const float*>(data)[offset];
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<const unsigned short*>(data)[offset]));
        return value;
    }
};

struct Call {
    Tensor inputs[TRTX_INPUTS];
    union {
        Tensor output;  // the first, which is FP32 and row-major unless the layer's spec says otherwise
        Tensor outputs[TRTX_OUTPUTS];
    };
    Fields fields;
    const char* weights;
    void* workspace;

    __device__ float* result() const { return static_cast<float*>(output.data); }
};

// Without __grid_constant__, taking the address of anything in the call copies it for every thread.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define TRTX_NAMED_KERNEL(name) extern "C" __global__ void name(const Call call)
#else
#define TRTX_NAMED_KERNEL(name) extern "C" __global__ void name(const __grid_constant__ Call call)
#endif
#define TRTX_KERNEL TRTX_NAMED_KERNEL(trtx_kernel)

// With no spec, the kernel gets one thread for each element of the output, rounded up to whole blocks.
__device__ inline long long thread_index() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }
