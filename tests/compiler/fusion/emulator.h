// Stands in for ptx.cu and CUDA's built-ins, so that a generated kernel's logic runs on the CPU.
// Threads are coroutines. A warp runs as far as it can before the next starts, so a missing barrier shows.
#include <ucontext.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)

struct Index { unsigned x, y; };
static Index threadIdx, blockIdx, gridDim;
static char* shared;
static int shared_size;

struct Barrier { int waiting = 0, round = 0; };
struct Thread {
    ucontext_t context;
    std::vector<char> stack;
    const Barrier* barrier;
    int round;
    bool done;
    unsigned offered[2][2][8], turn[2];  // what it hands to the rest of its quad and of its warp, alternately
};
static std::vector<Thread> threads;
static ucontext_t scheduler;
static Barrier block_barrier, warp_barriers[32], quad_barriers[256];

static void meet(Barrier& barrier, int count) {
    if (++barrier.waiting == count) {
        barrier.waiting = 0, ++barrier.round;
        if (&barrier != &block_barrier) return;
    }
    Thread& thread = threads[threadIdx.x];
    thread.barrier = &barrier, thread.round = barrier.round - (barrier.waiting == 0);
    swapcontext(&thread.context, &scheduler);
}

// Offers words to the other lanes, and returns a function that reads theirs.
static auto exchange(const void* words, int count, int lanes = 32) {
    const unsigned wide = lanes == 32, turn = threads[threadIdx.x].turn[wide] ^= 1, first = threadIdx.x / 32 * 32;
    std::memcpy(threads[threadIdx.x].offered[wide][turn], words, 4 * count);
    meet(lanes == 32 ? warp_barriers[threadIdx.x / 32] : quad_barriers[threadIdx.x / 4], lanes);
    return [=](unsigned lane, int word) { return threads[first + lane].offered[wide][turn][word]; };
}

static void __syncthreads() { meet(block_barrier, threads.size()); }
template <class T> static T min(T a, T b) { return a < b ? a : b; }
template <class T> static T max(T a, T b) { return a < b ? b : a; }
static float __uint_as_float(unsigned bits) { float x; std::memcpy(&x, &bits, 4); return x; }
static unsigned __float_as_uint(float x) { unsigned bits; std::memcpy(&bits, &x, 4); return bits; }
static unsigned atomicAdd(unsigned* to, unsigned amount) { return (*to += amount) - amount; }

template <class T> static T __shfl_xor_sync(unsigned, T value, int distance) {
    const unsigned bits = exchange(&value, 1, distance < 4 ? 4 : 32)(threadIdx.x % 32 ^ distance, 0);
    std::memcpy(&value, &bits, 4);
    return value;
}

static unsigned __reduce_add_sync(unsigned, unsigned value) {
    const auto offered = exchange(&value, 1);
    unsigned total = 0;
    for (int lane = 0; lane < 32; ++lane) total += offered(lane, 0);
    return total;
}

static float to_float(unsigned short bits) { _Float16 x; std::memcpy(&x, &bits, 2); return x; }
static unsigned to_halves(float low, float high) {
    const _Float16 pair[2] = {_Float16(low), _Float16(high)};
    unsigned bits;
    std::memcpy(&bits, pair, 4);
    return bits;
}
static unsigned add_halves(unsigned a, unsigned b) { return to_halves(to_float(a) + to_float(b), to_float(a >> 16) + to_float(b >> 16)); }
static unsigned max_halves(unsigned a, unsigned b) {
    const auto larger = [](float x, float y) { return x != x || x > y ? x : y; };
    return to_halves(larger(to_float(a), to_float(b)), larger(to_float(a >> 16), to_float(b >> 16)));
}
static float fast_tanh(float x) { return std::tanh(x); }
static float fast_exp2(float x) { return std::exp2(x); }

static char* vector_at(int offset) {
    if (offset < 0 || offset % 16 || offset + 16 > shared_size) std::abort();
    return shared + offset;
}

static void load_matrix(unsigned (&a)[4], int offset) {
    const auto offered = exchange(&offset, 1);
    const unsigned lane = threadIdx.x % 32;
    for (int i = 0; i < 4; ++i) std::memcpy(&a[i], vector_at(offered(8 * i + lane / 4, 0)) + lane % 4 * 4, 4);
}

static void multiply(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
    const unsigned words[] = {a[0], a[1], a[2], a[3], b[0], b[1]}, lane = threadIdx.x % 32;
    const auto offered = exchange(words, 6);
    for (int i = 0; i < 4; ++i)
        for (int k = 0; k < 16; ++k)
            sums[i] += to_float(offered(lane / 4 * 4 + k % 8 / 2, i / 2 + k / 8 * 2) >> k % 2 * 16) *
                       to_float(offered((lane % 4 * 2 + i % 2) * 4 + k % 8 / 2, 4 + k / 8) >> k % 2 * 16);
}

static void prefetch(unsigned (&a)[2], const char* from) { std::memcpy(a, from, 8); }
static void prefetch(unsigned (&a)[2], unsigned (&b)[2], const char* from) { prefetch(a, from), prefetch(b, from + 8); }
static void prefetch_to_l2(const char*) {}
static void copy_async(int offset, const char* from, int bytes) { std::memcpy(std::memset(vector_at(offset), 0, 16), from, bytes); }
static void wait_for_copies() {}
static void wait_for_previous_kernel() {}

struct Call;
static void (*running)(const Call*);
static const Call* arguments;

// Shared memory starts as NaN, and is followed by bytes that must stay so.
static void run_grid(void (*kernel)(const Call*), const Call* call, int columns, int rows, int count, int bytes) {
    std::vector<char> memory(bytes + 4096);
    shared = memory.data(), shared_size = bytes, running = kernel, arguments = call;
    gridDim = {unsigned(columns), unsigned(rows)};
    threads.assign(count, Thread{});
    for (int block = 0; block < columns * rows; ++block) {
        blockIdx = {unsigned(block % columns), unsigned(block / columns)};
        std::memset(shared, 0xFF, memory.size());
        for (Thread& thread : threads) {
            thread.stack.resize(1 << 16);
            thread.barrier = nullptr, thread.done = false, thread.turn[0] = thread.turn[1] = 0;
            getcontext(&thread.context);
            thread.context.uc_stack = {thread.stack.data(), 0, thread.stack.size()};
            thread.context.uc_link = &scheduler;
            makecontext(&thread.context, [] { running(arguments), threads[threadIdx.x].done = true; }, 0);
        }
        for (int next = 0; next < count;) {
            Thread& thread = threads[next];
            if (thread.done || (thread.barrier && thread.barrier->round == thread.round)) {
                ++next;
                continue;
            }
            threadIdx.x = next, thread.barrier = nullptr;
            const int rounds = block_barrier.round, own = warp_barriers[next / 32].round + quad_barriers[next / 4].round;
            swapcontext(&scheduler, &thread.context);
            if (block_barrier.round != rounds) next = 0;
            else if (warp_barriers[next / 32].round + quad_barriers[next / 4].round != own) next = next / 32 * 32;
        }
        for (Thread& thread : threads) if (!thread.done) std::abort();
        for (size_t i = bytes; i < memory.size(); ++i) if (memory[i] != char(0xFF)) std::abort();
    }
}
