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
template <unsigned COUNT, unsigned K, unsigned ROOM, class Read, class WriteIndex, class Write>
__device__ inline void select_tokens(Read read, WriteIndex write_index, Write write) {
    constexpr unsigned EACH = ceil_div(COUNT, THREADS);
    static_assert(4 * 257 <= SELECTION_BYTES && THREADS > 256, "the counters lie before the keys, and a thread clears each");
    unsigned *bins = (unsigned*)shared, *taken = bins + 256, orders[EACH];
    Key* chosen = (Key*)(shared + SELECTION_BYTES);
    const unsigned lane = threadIdx.x % 32;
    const auto key = [&](unsigned n) { return key_of(orders[n], n * THREADS + threadIdx.x); };
#pragma unroll 64
    for (unsigned n = 0; n < EACH; ++n) {
        const unsigned t = n * THREADS + threadIdx.x, order = ordered(read(t, 0));
        orders[n] = t < COUNT ? order : 0;
    }

    // A radix select: finds, byte by byte, a threshold that K to ROOM keys reach.
    Key threshold = 0;
    unsigned reaching = ~0u, above = 0;  // `above` counts the keys that are larger in the bytes found so far
#pragma unroll 1
    for (unsigned shift = 56; reaching > ROOM; shift -= 8) {
        if (threadIdx.x <= 256) bins[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 64
        for (unsigned n = 0; n < EACH; ++n)
            if (const Key digit = (key(n) ^ threshold) >> shift; digit < 256) atomicAdd(bins + digit, 1);
        __syncthreads();
        const auto at_least = [&](unsigned digit) {
            unsigned own = 0;
            for (unsigned n = 0; n < 8; ++n) own += 32 * n + lane >= digit ? bins[32 * n + lane] : 0;
            return above + __reduce_add_sync(ALL_LANES, own);
        };
        unsigned digit = 0;
        for (unsigned bit = 128; bit; bit /= 2)
            if (at_least(digit | bit) >= K) digit |= bit;
        threshold |= Key(digit) << shift, reaching = at_least(digit), above = at_least(digit + 1);
        __syncthreads();
    }
#pragma unroll 64
    for (unsigned n = 0; n < EACH; ++n)
        if (key(n) >= threshold) chosen[atomicAdd(taken, 1)] = key(n);
    __syncthreads();

#pragma unroll 1
    for (unsigned place = threadIdx.x; place < max(reaching, first_token() + ROWS); place += THREADS) {
        unsigned rank = place, index = 0;  // the rows past the last key get any token
        if (place < reaching) {
            const Key own = chosen[place];
            rank = 0, index = ~unsigned(own);
#pragma unroll 8
            for (unsigned other = 0; other < reaching; ++other) rank += chosen[other] > own;
        }
        if (rank - first_token() < ROWS) write(rank, 0, read(index, 0)), write_index(rank, 0, index);
    }
}
