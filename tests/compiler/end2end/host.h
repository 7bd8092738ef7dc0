// What the runtime's kernels need of CUDA, beyond the fused kernels' emulator, to run on the CPU.
#include "../fusion/emulator.h"

#define __host__
#define __forceinline__ inline
#define __shared__ static

using std::isfinite;
static Index blockDim;

static int __float2int_rn(float x) { return int(std::rint(x)); }
static int atomicAdd(int* total, int step) { return (*total += step) - step; }

static unsigned long long __shfl_xor_sync(unsigned, unsigned long long value, int distance) {
    const auto offered = exchange(&value, 2);
    const unsigned lane = threadIdx.x % 32 ^ distance;
    return offered(lane, 0) | (unsigned long long)offered(lane, 1) << 32;
}

static unsigned __ballot_sync(unsigned, unsigned vote) {
    const auto offered = exchange(&vote, 1);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= offered(lane, 0) << lane;
    return bits;
}

// Threads that never wait for each other need no coroutines.
static void run_kernel(void (*kernel)(const Call*), const Call* call, unsigned columns, unsigned rows, unsigned count, bool wait) {
    blockDim = {count, 1}, gridDim = {columns, rows};
    if (wait) return run_grid(kernel, call, columns, rows, count, 0);
    for (blockIdx.y = 0; blockIdx.y < rows; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < columns; ++blockIdx.x)
            for (threadIdx.x = 0; threadIdx.x < count; ++threadIdx.x) kernel(call);
}
