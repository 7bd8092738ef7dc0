// The steps of a token kernel. Before this come ptx.cu, and the constants that source.py writes.
//
// A block takes ROWS tokens of one image. A step gets a value as `read(token, feature)`, and gives one as
// `write(token, feature, value)`. Rows past the last token are computed too, and never reach global memory.

constexpr unsigned THREADS = 32 * WARPS, ALL_LANES = ~0u;

__device__ inline unsigned first_token() { return blockIdx.x * ROWS; }
__device__ inline float lowest() { return __uint_as_float(0xff800000); }
__device__ constexpr unsigned ceil_div(unsigned a, unsigned b) { return (a + b - 1) / b; }

// Unlike fmaxf and fminf, these pass a NaN on, so that an overflow shows in the results.
__device__ inline float larger(float a, float b) { return a != a || a > b ? a : b; }
__device__ inline float smaller(float a, float b) { return a != a || a < b ? a : b; }

__device__ inline float either(bool first, float a, float b) { return first ? a : b; }

struct Half {
    unsigned short bits;
    __device__ explicit Half(float x) : bits(to_halves(x, 0.f)) {}
    __device__ operator float() const { return to_float(bits); }
};

// Neighbouring FP16 values, aligned so that they are fetched with the widest loads that their number allows.
template <unsigned N>
struct alignas(N % 8 == 0 ? 16 : 2 * (N & -N)) Halves {
    unsigned short bits[N];
};

__device__ inline unsigned paired(unsigned short low, unsigned short high) { return low | unsigned(high) << 16; }

// This image's part of a tensor in global memory. Any token past the last reads as the last.
template <class T, unsigned COUNT, unsigned WIDTH>
struct Memory {
    static constexpr unsigned count = COUNT;
    T* data;

    __device__ Memory(const void* all, long long image_bytes) : data((T*)((char*)all + blockIdx.y * image_bytes)) {}
    __device__ const T* at(unsigned t, unsigned i) const { return data + (min(t, COUNT - 1) * WIDTH + i); }
    __device__ float operator()(unsigned t, unsigned i) const { return *at(t, i); }
    template <unsigned N>
    __device__ Halves<N> halves(unsigned t, unsigned i) const { return *(const Halves<N>*)at(t, i); }
    __device__ void set(unsigned t, unsigned i, float x) const {
        if (t < COUNT) data[t * WIDTH + i] = T(x);
    }
};

// This block's tokens of a tensor in shared memory. OFFSET and PITCH are bytes.
template <class T, unsigned OFFSET, unsigned PITCH>
struct Tile {
    static constexpr unsigned offset = OFFSET, pitch = PITCH;

    __device__ T& at(unsigned t, unsigned i) const { return ((T*)(shared + OFFSET + (t - first_token()) * PITCH))[i]; }
    __device__ float operator()(unsigned t, unsigned i) const { return at(t, i); }
    __device__ void set(unsigned t, unsigned i, float x) const { at(t, i) = T(x); }
};

// Every block reads all the weights in the same order, so each would otherwise wait for the same misses.
__device__ inline void warm_cache(const char* weights, unsigned bytes) {
    if (blockIdx.y == 0)
        for (unsigned at = 128 * (blockIdx.x * THREADS + threadIdx.x); at < bytes; at += 128 * gridDim.x * THREADS)
            prefetch_to_l2(weights + at);
}

// Computes a formula. A thread reads several values before it writes any, so that their loads overlap.
template <unsigned WIDTH, class Read, class Write>
__device__ inline void fill(Read read, Write write) {
    constexpr unsigned TOTAL = ROWS * WIDTH, EACH = ceil_div(TOTAL, THREADS), AT_ONCE = EACH < 8 ? EACH : 8;
#pragma unroll 1
    for (unsigned start = threadIdx.x; start < TOTAL; start += AT_ONCE * THREADS) {
        float x[AT_ONCE];
#pragma unroll
        for (unsigned n = 0; n < AT_ONCE; ++n) {
            const unsigned place = min(start + n * THREADS, TOTAL - 1);
            x[n] = read(first_token() + place / WIDTH, place % WIDTH);
        }
#pragma unroll
        for (unsigned n = 0; n < AT_ONCE; ++n)
            if (const unsigned place = start + n * THREADS; place < TOTAL) write(first_token() + place / WIDTH, place % WIDTH, x[n]);
    }
}

// A linear layer, whose input has 16 * STEPS features. A warp takes 16 output features at a time, and streams
// their weights from global memory as packing.py lays them out. With two PARTS it reads the input twice.
template <unsigned STEPS, unsigned PARTS, unsigned WIDTH, class Input, class Write>
__device__ inline void project(Input, const char* weights, Write write) {
    constexpr unsigned TOTAL = STEPS * PARTS, AHEAD = TOTAL < 16 ? TOTAL : 16, TILES = ROWS / 16;
    const unsigned lane = threadIdx.x % 32, own = Input::offset + lane % 16 * Input::pitch + lane / 16 * 16;
#pragma unroll 1
    for (unsigned group = threadIdx.x / 32; group < ceil_div(WIDTH, 16); group += WARPS) {
        const char *biases = weights + group * (64 + 512 * TOTAL), *from = biases + 64 + 16 * lane;
        unsigned bias[2][2], b[AHEAD][2][2];
        for (unsigned n = 0; n < 2; ++n) prefetch(bias[n], biases + 32 * n + lane % 4 * 8);
#pragma unroll
        for (unsigned d = 0; d < AHEAD; ++d) prefetch(b[d][0], b[d][1], from + 512 * d);
        float sums[TILES][2][4] = {};
#pragma unroll 1
        for (unsigned start = 0; start < TOTAL; start += AHEAD)
#pragma unroll
            for (unsigned d = 0; d < AHEAD; ++d) {
                const unsigned step = start + d;
                if (TOTAL % AHEAD && step >= TOTAL) break;
#pragma unroll
                for (unsigned m = 0; m < TILES; ++m) {
                    unsigned a[4];
                    load_matrix(a, own + 16 * m * Input::pitch + 32 * (PARTS == 1 ? step : step % STEPS));
                    multiply(sums[m][0], a, b[d][0]), multiply(sums[m][1], a, b[d][1]);
                }
                if (step + AHEAD < TOTAL) prefetch(b[d][0], b[d][1], from + 512 * (step + AHEAD));
            }
#pragma unroll
        for (unsigned n = 0; n < 8 * TILES; ++n) {
            const unsigned row = n / 4, block = n / 2 % 2, feature = 16 * group + lane % 4 * 4 + n % 4;
            const float x = sums[row / 2][block][row % 2 * 2 + n % 2] + __uint_as_float(bias[block][n % 2]);
            if (WIDTH % 16 == 0 || feature < WIDTH) write(first_token() + 8 * row + lane / 4, feature, x);
        }
    }
}

struct Sum {
    __device__ static float start() { return 0.f; }
    __device__ static float of(float a, float b) { return a + b; }
    __device__ static float finished(float x, unsigned) { return x; }
};
struct Mean : Sum {
    __device__ static float finished(float x, unsigned length) { return x / length; }
};
struct Max : Sum {
    __device__ static float start() { return lowest(); }
    __device__ static float of(float a, float b) { return larger(a, b); }
};
struct Min : Sum {
    __device__ static float start() { return -lowest(); }
    __device__ static float of(float a, float b) { return smaller(a, b); }
};

template <class Kind, unsigned LANES>
__device__ inline float across_lanes(float x) {
#pragma unroll
    for (unsigned distance = LANES / 2; distance; distance /= 2) x = Kind::of(x, __shfl_xor_sync(ALL_LANES, x, distance));
    return x;
}

// LENGTH neighbouring features of one token, held by a few lanes: the last axis of a norm, softmax or reduction.
template <unsigned LENGTH>
struct Run {
    static constexpr unsigned LANES = LENGTH > 40 ? 32 : 4, EACH = ceil_div(LENGTH, LANES);
    unsigned token, index;
    float x[EACH];

    // Calls `visit(place in the run, value)` for each of this lane's values.
    template <class Visit>
    __device__ void each(Visit visit) {
#pragma unroll
        for (unsigned n = 0; n < EACH; ++n)
            if (const unsigned i = n * LANES + threadIdx.x % LANES; LENGTH % LANES == 0 || i < LENGTH) visit(i, x[n]);
    }

    template <class Kind, class Term>
    __device__ float reduced(Term term) {
        float total = Kind::start();
        each([&](unsigned, float value) { total = Kind::of(total, term(value)); });
        return Kind::finished(across_lanes<Kind, LANES>(total), LENGTH);
    }
};

// Hands each of the RUNS runs of each token to `use`.
template <unsigned RUNS, unsigned LENGTH, class Read, class Use>
__device__ inline void for_each_run(Read read, Use use) {
    constexpr unsigned LANES = Run<LENGTH>::LANES;
#pragma unroll 1
    for (unsigned place = threadIdx.x / LANES; place < ROWS * RUNS; place += THREADS / LANES) {
        Run<LENGTH> run{first_token() + place / RUNS, place % RUNS};
        run.each([&](unsigned i, float& x) { x = read(run.token, run.index * LENGTH + i); });
        use(run);
    }
}

template <unsigned RUNS, unsigned LENGTH, class Read, class Write>
__device__ inline void layer_norm(Read read, const float* weight, const float* bias, float epsilon, Write write) {
    for_each_run<RUNS, LENGTH>(read, [&](Run<LENGTH>& run) {
        Run<LENGTH> gains, shifts;  // fetched while the sums cross the lanes
        gains.each([&](unsigned i, float& x) { x = weight[i]; });
        shifts.each([&](unsigned i, float& x) { x = bias[i]; });
        const float mean = run.template reduced<Mean>([](float x) { return x; });
        const float variance = run.template reduced<Mean>([&](float x) { return (x - mean) * (x - mean); });
        const float scale = 1.f / sqrtf(variance + epsilon);
        unsigned n = 0;
        run.each([&](unsigned i, float x) {
            write(run.token, run.index * LENGTH + i, fmaf((x - mean) * scale, gains.x[n], shifts.x[n])), ++n;
        });
    });
}

template <unsigned RUNS, unsigned LENGTH, class Read, class Write>
__device__ inline void softmax(Read read, Write write) {
    for_each_run<RUNS, LENGTH>(read, [&](Run<LENGTH>& run) {
        const float peak = run.template reduced<Max>([](float x) { return x; });
        run.each([&](unsigned, float& x) { x = expf(x - peak); });
        const float scale = 1.f / run.template reduced<Sum>([](float x) { return x; });
        run.each([&](unsigned i, float x) { write(run.token, run.index * LENGTH + i, x * scale); });
    });
}

template <unsigned RUNS, unsigned LENGTH, class Kind, class Read, class Write>
__device__ inline void reduce(Read read, Write write) {
    for_each_run<RUNS, LENGTH>(read, [&](Run<LENGTH>& run) {
        const float total = run.template reduced<Kind>([](float x) { return x; });
        if (threadIdx.x % run.LANES == 0) write(run.token, run.index, total);
    });
}
