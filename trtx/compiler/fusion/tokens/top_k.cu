// Top-k, within a token and across tokens. Before this comes tokens.cu.

using Key = unsigned long long;

// A number that grows with the value. NaN is the largest, as in PyTorch, and no value gives 0.
__device__ inline unsigned ordered(float x) {
    const unsigned bits = __float_as_uint(x);
    return x != x ? ~0u : bits ^ (bits >> 31 ? ~0u : 1u << 31);
}

// No two keys are equal: of equal values the first is the larger. So a value's rank is a count of keys.
__device__ inline Key key_of(unsigned order, unsigned index) { return Key(order) << 32 | ~index; }

// The K largest in each of a token's RUNS runs of LENGTH features.
template <unsigned RUNS, unsigned LENGTH, unsigned K, class Read, class WriteIndex, class Write>
__device__ inline void select_features(Read read, WriteIndex write_index, Write write) {
#pragma unroll 1
    for (unsigned place = threadIdx.x; place < ROWS * RUNS * LENGTH; place += THREADS) {
        const unsigned t = first_token() + place / (RUNS * LENGTH), run = place / LENGTH % RUNS, index = place % LENGTH;
        const float x = read(t, run * LENGTH + index);
        unsigned rank = 0;
#pragma unroll 4
        for (unsigned other = 0; other < LENGTH; ++other)
            rank += key_of(ordered(read(t, run * LENGTH + other)), other) > key_of(ordered(x), index);
        if (rank < K) write(t, run * K + rank, x), write_index(t, run * K + rank, index);
    }
}

// The K largest of COUNT tokens. Every block finds them all, which costs less than a kernel to itself,
// and keeps its own ranks. It uses the start of shared memory, which program.py leaves free.
template <unsigned COUNT, unsigned K, class Read, class WriteIndex, class Write>
__device__ inline void select_tokens(Read read, WriteIndex write_index, Write write) {
    constexpr unsigned EACH = ceil_div(COUNT, THREADS);
    static_assert(4 * (2 * WARPS + 1) <= SELECTION_BYTES, "the counters lie before the keys");
    unsigned *counts = (unsigned*)shared, *taken = counts + 2 * WARPS, orders[EACH];
    Key* chosen = (Key*)(shared + SELECTION_BYTES);
    const unsigned lane = threadIdx.x % 32;
    const auto key = [&](unsigned n) { return key_of(orders[n], n * THREADS + threadIdx.x); };
#pragma unroll 64
    for (unsigned n = 0; n < EACH; ++n) {
        const unsigned t = n * THREADS + threadIdx.x, order = ordered(read(t, 0));
        orders[n] = t < COUNT ? order : 0;
    }
    if (threadIdx.x == 0) *taken = 0;

    // Finds, bit by bit, a threshold that exactly K keys reach.
    Key threshold = 0;
#pragma unroll 1
    for (unsigned bit = 63, reaching = 0; reaching != K; --bit) {
        const Key trial = threshold | Key(1) << bit;
        unsigned own = 0, *turn = counts + bit % 2 * WARPS;
#pragma unroll 64
        for (unsigned n = 0; n < EACH; ++n) own += key(n) >= trial;
        own = __reduce_add_sync(ALL_LANES, own);
        if (lane == 0) turn[threadIdx.x / 32] = own;
        __syncthreads();
        reaching = __reduce_add_sync(ALL_LANES, lane < WARPS ? turn[lane] : 0);
        if (reaching >= K) threshold = trial;
    }
#pragma unroll 64
    for (unsigned n = 0; n < EACH; ++n)
        if (key(n) >= threshold) chosen[atomicAdd(taken, 1)] = key(n);
    __syncthreads();

#pragma unroll 1
    for (unsigned place = threadIdx.x; place < ceil_div(K, ROWS) * ROWS; place += THREADS) {
        unsigned rank = place, index = 0;  // the rows past the last rank get any token
        if (place < K) {
            const Key own = chosen[place];
            rank = 0, index = ~unsigned(own);
#pragma unroll 8
            for (unsigned other = 0; other < K; ++other) rank += chosen[other] > own;
        }
        if (rank - first_token() < ROWS) write(rank, 0, read(index, 0)), write_index(rank, 0, index);
    }
}
