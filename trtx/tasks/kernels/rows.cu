// Reductions over the rows of a network's output. trtx.tasks.rows launches these kernels, a warp for each row.

struct Rows {
    const float* output;  // [rows, width]
    float* results;       // pinned
    int rows, width;
    int option, unused;
};
static_assert(sizeof(Rows) == 32, "rows.py packs this struct");

__device__ float warp_sum(float value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

// Copies each vector. With `option`, it is scaled to unit length.
extern "C" __global__ void embed(const Rows call) {
    const long long row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (row >= call.rows) return;
    const float* vector = call.output + row * call.width;
    const int lane = threadIdx.x % 32;
    float squares = 0.f;
    for (int index = lane; index < call.width; index += 32) squares += vector[index] * vector[index];
    const float length = call.option ? fmaxf(sqrtf(warp_sum(squares)), 1e-12f) : 1.f;
    for (int index = lane; index < call.width; index += 32) call.results[row * call.width + index] = vector[index] / length;
}

// Gives each step's best class, the first among equals, and its probability. With `option`, the values are
// probabilities already.
extern "C" __global__ void best_classes(const Rows call) {
    const long long row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
    if (row >= call.rows) return;
    const float* scores = call.output + row * call.width;
    const int lane = threadIdx.x % 32;
    float best = scores[0];
    int chosen = 0;
    for (int index = lane; index < call.width; index += 32) {
        if (scores[index] > best) best = scores[index], chosen = index;
    }
    for (int step = 16; step; step /= 2) {
        const float rival = __shfl_xor_sync(~0u, best, step);
        const int index = __shfl_xor_sync(~0u, chosen, step);
        if (rival > best || (rival == best && index < chosen)) best = rival, chosen = index;
    }
    float sum = 0.f;
    for (int index = lane; index < call.width; index += 32) sum += expf(scores[index] - best);
    sum = warp_sum(sum);
    if (lane == 0) call.results[2 * row] = chosen, call.results[2 * row + 1] = call.option ? best : 1.f / sum;
}
