// What a fused kernel is put together from. A thread block computes one tile of the chain's results, and keeps
// that tile of every tensor, with the halo that later stages need, in shared memory.
// Tensors are FP16 with their channels last, padded to a multiple of 8. Before this come ptx.cu and WARPS.

constexpr int THREADS = 32 * WARPS;

// Where the block's tile lies in the image, at one resolution. All other coordinates count from its corner.
struct Origin {
    int top, left, height, width;  // the last two are the image's

    __device__ bool inside(int y, int x) const { return unsigned(top + y) < height && unsigned(left + x) < width; }
};

template <int TOP_, int LEFT_, int HEIGHT_, int WIDTH_>
struct Area {
    static constexpr int TOP = TOP_, LEFT = LEFT_, HEIGHT = HEIGHT_, WIDTH = WIDTH_, PIXELS = HEIGHT * WIDTH;
};

template <int HEIGHT_, int WIDTH_, int STRIDE_, int ABOVE_, int LEFT_>
struct Window {
    static constexpr int HEIGHT = HEIGHT_, WIDTH = WIDTH_, STRIDE = STRIDE_, ABOVE = ABOVE_, LEFT = LEFT_;
};

// 2 * N neighbouring channels of one pixel, as FP16 and as FP32.
template <int N>
struct alignas(4 * N) Halves {
    unsigned pairs[N];

    __device__ Halves operator+(Halves other) const {
#pragma unroll
        for (int i = 0; i < N; ++i) other.pairs[i] = add_halves(pairs[i], other.pairs[i]);
        return other;
    }

    template <class Function>
    __device__ Halves map(Function function) const {
        Halves result;
#pragma unroll
        for (int i = 0; i < N; ++i) result.pairs[i] = to_halves(function(to_float(pairs[i])), function(to_float(pairs[i] >> 16)));
        return result;
    }

    __device__ Halves or_zero(bool kept) const {
        Halves result;
#pragma unroll
        for (int i = 0; i < N; ++i) result.pairs[i] = kept ? pairs[i] : 0;
        return result;
    }
};

template <int N>
struct Sums {
    float values[N][2];

    template <class Function>
    __device__ Halves<N> map(Function function) const {
        Halves<N> result;
#pragma unroll
        for (int i = 0; i < N; ++i) result.pairs[i] = to_halves(function(values[i][0]), function(values[i][1]));
        return result;
    }
};

// A tensor's area in shared memory, OFFSET bytes in, with ROW bytes between its rows. After every GROUP pixels
// come PADDING bytes, so that the eight pixels that a warp reads at once lie in different banks.
template <class Area_, int CHANNELS_, int OFFSET, int ROW, int GROUP, int PADDING>
struct Tile : Area_ {
    static constexpr int CHANNELS = CHANNELS_;

    __device__ static int distance(int rows, unsigned columns) { return rows * ROW + columns * CHANNELS * 2 + columns / GROUP * PADDING; }
    __device__ static int offset(int y, int x, int channel) { return OFFSET + distance(y - Area_::TOP, x - Area_::LEFT) + 2 * channel; }

    template <class Values>
    __device__ static Values& at(int y, int x, int channel) { return *reinterpret_cast<Values*>(shared + offset(y, x, channel)); }
};

// One image of a tensor in global memory.
template <int CHANNELS>
struct Image {
    static constexpr int PIXEL = (CHANNELS + 7) / 8 * 16;
    char* data;
    int width;

    __device__ Image(const Tensor& tensor) : width(tensor.width) {
        data = static_cast<char*>(tensor.data) + 1LL * blockIdx.y * tensor.height * width * PIXEL;
    }
    __device__ char* at(int y, int x, int channel) const { return data + (unsigned(y * width + x) * PIXEL + 2 * channel); }

    // Neighbouring blocks compute the halo too, so each stores only its own tile.
    template <class Computed, int HEIGHT, int WIDTH, class Values>
    __device__ void store(const Origin& origin, int y, int x, int channel, Values values) const {
        const bool own = Computed::PIXELS == HEIGHT * WIDTH || (unsigned(y) < HEIGHT && unsigned(x) < WIDTH);
        if (own && origin.inside(y, x)) *reinterpret_cast<Values*>(at(origin.top + y, origin.left + x, channel)) = values;
    }
};

// Shares an area's pixels out among the threads, 8 channels to each.
template <class Area_, int CHANNELS, class Work>
__device__ inline void for_each_vector(Work work) {
    constexpr unsigned VECTORS = CHANNELS / 8, AT_ONCE = THREADS / VECTORS;
    if (THREADS % VECTORS && threadIdx.x >= AT_ONCE * VECTORS) return;
#pragma unroll 2
    for (unsigned pixel = threadIdx.x / VECTORS; pixel < Area_::PIXELS; pixel += AT_ONCE)
        work(int(pixel / Area_::WIDTH) + Area_::TOP, int(pixel % Area_::WIDTH) + Area_::LEFT, int(threadIdx.x % VECTORS * 8));
}

// Starts to fill a tile from an image's channels, from `first` on, with zeros beyond the image's edges.
template <class Target, bool UPSAMPLED, int CHANNELS>
__device__ inline void load(const Image<CHANNELS>& image, const Origin& origin, int first) {
    for_each_vector<Target, Target::CHANNELS>([&](int y, int x, int channel) {
        const bool inside = origin.inside(y, x);
        const int bytes = CHANNELS % 8 && first + channel + 8 > CHANNELS ? CHANNELS % 8 * 2 : 16;
        const char* from = image.at((origin.top + y) >> UPSAMPLED, (origin.left + x) >> UPSAMPLED, first + channel);
        copy_async(Target::offset(y, x, channel), inside ? from : image.data, inside ? bytes : 0);
    });
}

// A window that crosses the image's edge repeats the pixels there, which leaves its maximum as it is.
template <class Computed, class Window_, int CHANNELS, class Source, class Store>
__device__ inline void max_pool(const Origin& from, const Origin& to, int first, Store store) {
    for_each_vector<Computed, CHANNELS>([&](int y, int x, int channel) {
        Halves<4> largest{};
        if (to.inside(y, x))
#pragma unroll
            for (int tap = 0; tap < Window_::HEIGHT * Window_::WIDTH; ++tap) {
                int row = y * Window_::STRIDE - Window_::ABOVE + tap / Window_::WIDTH;
                int column = x * Window_::STRIDE - Window_::LEFT + tap % Window_::WIDTH;
                if (Window_::HEIGHT > 1) row = max(-from.top, min(row, from.height - 1 - from.top));
                if (Window_::WIDTH > 1) column = max(-from.left, min(column, from.width - 1 - from.left));
                const Halves<4> next = Source::template at<Halves<4>>(row, column, first + channel);
#pragma unroll
                for (int i = 0; i < 4; ++i) largest.pairs[i] = tap ? max_halves(largest.pairs[i], next.pairs[i]) : next.pairs[i];
            }
        store(y, x, channel, largest);
    });
}

// Some channels of a tile, which a convolution reads 16 at a step.
template <class Tile_, int FIRST_, int COUNT_>
struct Channels {
    using Source = Tile_;
    static constexpr int FIRST = FIRST_, COUNT = COUNT_, STEPS = (COUNT + 15) / 16;
};

// A warp computes 16 * M pixels of 8 * N channels at a time, and ACROSS warps lie side by side along the channels.
// The loop over the window's taps does TAPS of them a round, and weights are fetched DEPTH steps ahead.
template <int M_, int N_, int ACROSS_, int TAPS_, int DEPTH_>
struct WarpTile {
    static constexpr int M = M_, N = N_, ACROSS = ACROSS_, TAPS = TAPS_, DEPTH = DEPTH_;
};

// An implicit matrix product of a tile's pixels and the weights, which packing.py lays out.
// Making one starts to fetch its weights, so that is done well before `run`.
template <class Computed, class Window_, class Warp, class... Inputs>
class Convolution {
    static constexpr int M = Warp::M, N = Warp::N, DEPTH = Warp::DEPTH, DOWN = WARPS / Warp::ACROSS;
    static constexpr int STEPS = (Inputs::STEPS + ...), ROUND = Warp::TAPS * STEPS;
    static constexpr int ROUNDS = Window_::HEIGHT * Window_::WIDTH / Warp::TAPS;
    static constexpr int BIAS_BYTES = 32 * N, STEP_BYTES = 256 * N;
    static constexpr bool ONE_PASS = Computed::PIXELS <= 16 * M * DOWN, RESIDENT = DEPTH == ROUNDS * ROUND;
    // Each product waits for the last one into the same sums, so a small warp tile takes turns among several.
    static constexpr int TURNS = ROUND < 8 ? 1 : M * N == 1 ? 4 : M * N < 4 ? 2 : 1;

    const unsigned lane = threadIdx.x % 32, across = threadIdx.x / 32 % Warp::ACROSS, down = threadIdx.x / 32 / Warp::ACROSS;
    const char* weights;
    unsigned bias[N][2], ahead[DEPTH][N][2];
    float sums[TURNS][M][N][4];

    // How many neighbouring blocks of 8 channels, with block `n` among them, are stored as one vector.
    __device__ static constexpr int vector(int n) { return n < N / 4 * 4 ? 4 : n < N / 2 * 2 ? 2 : 1; }

    // The pixel that a row of the product stands for. This order keeps stores of whole vectors free of bank conflicts.
    __device__ static unsigned pixel_of(unsigned row) {
        return vector(0) == 4 ? row / 2 + row % 2 * 4 : vector(0) == 2 ? row % 4 * 2 + row / 4 : row;
    }

    __device__ void fetch(unsigned (&b)[N][2], const char* step) {
#pragma unroll
        for (int n = 0; n + 1 < N; n += 2) prefetch(b[n], b[n + 1], step + 256 * n + 16 * lane);
        if (N % 2) prefetch(b[N - 1], step + 256 * (N - 1) + 8 * lane);
    }

    template <class Input, class... Rest>
    __device__ void accumulate(const unsigned (&pixels)[M], int round, int tap, int first_step) {
        using Source = typename Input::Source;
        constexpr int STRIDE = Window_::STRIDE;
        const unsigned position = round * Warp::TAPS + tap;
        const int row = Warp::TAPS == Window_::WIDTH ? round : position / Window_::WIDTH;
        const int column = Warp::TAPS == Window_::WIDTH ? tap : position % Window_::WIDTH;
        const int corner = Source::offset(Computed::TOP * STRIDE - Window_::ABOVE + row,
                                          Computed::LEFT * STRIDE - Window_::LEFT + column, Input::FIRST);
#pragma unroll
        for (int k = 0; k < Input::STEPS; ++k) {
            const int step = first_step + k;
            // With only 8 channels left, they are read twice, and their second weights are zeros.
            const int channels = 32 * k + (16 * k + 8 < Input::COUNT ? lane / 16 * 16 : 0);
#pragma unroll
            for (int m = 0; m < M; ++m) {
                unsigned a[4];
                load_matrix(a, corner + channels + Source::distance(pixels[m] / Computed::WIDTH * STRIDE, pixels[m] % Computed::WIDTH * STRIDE));
#pragma unroll
                for (int n = 0; n < N; ++n) multiply(sums[step % TURNS][m][n], a, ahead[step % DEPTH][n]);
            }
            if constexpr (!RESIDENT) {
                const bool wraps = step + DEPTH >= ROUND && round == ROUNDS - 1;
                const char* start = weights + (wraps ? -ROUND : round * ROUND) * STEP_BYTES;
                if (!(wraps && ONE_PASS)) fetch(ahead[step % DEPTH], start + (step + DEPTH) * STEP_BYTES);
            }
        }
        if constexpr (sizeof...(Rest) > 0) accumulate<Rest...>(pixels, round, tap, first_step + Input::STEPS);
    }

    template <int FIRST, class Store>
    __device__ void hand_over(int m, int half, int y, int x, Store& store) {
        constexpr int COUNT = vector(FIRST);
        Sums<COUNT> result;
#pragma unroll
        for (int i = 0; i < 2 * COUNT; ++i) {
            float& value = result.values[i / 2][i % 2] = sums[0][m][FIRST + i / 2][2 * half + i % 2];
#pragma unroll
            for (int turn = 1; turn < TURNS; ++turn) value += sums[turn][m][FIRST + i / 2][2 * half + i % 2];
        }
        store(y, x, int(8 * (across * N + FIRST) + lane % 4 * 2 * COUNT), result);
        if constexpr (FIRST + COUNT < N) hand_over<FIRST + COUNT>(m, half, y, x, store);
    }

    __device__ bool idle() const { return down >= DOWN || 16 * M * down >= Computed::PIXELS; }

public:
    __device__ Convolution(const char* packed, int slice) {
        packed += (slice * Warp::ACROSS + across) * (BIAS_BYTES + ROUNDS * ROUND * STEP_BYTES);
        weights = packed + BIAS_BYTES;
        if (idle()) return;
#pragma unroll
        for (int n = 0; n < N; ++n) prefetch(bias[n], packed + 32 * n + lane % 4 * 8);
#pragma unroll
        for (int step = 0; step < DEPTH; ++step) fetch(ahead[step], weights + step * STEP_BYTES);
    }

    template <class Store>
    __device__ void run(Store store) {
        if (idle()) return;
        unsigned first = 16 * M * down;
#pragma unroll 1
        do {
            unsigned pixels[M];
#pragma unroll
            for (int m = 0; m < M; ++m) {
                pixels[m] = min(first + 16 * m + (lane & 8) + pixel_of(lane % 8), Computed::PIXELS - 1u);
#pragma unroll
                for (int i = 0; i < TURNS * N * 4; ++i) sums[i / 4 / N][m][i / 4 % N][i % 4] = i < 4 * N ? __uint_as_float(bias[i / 4 % N][i % 2]) : 0.f;
            }
#pragma unroll 1
            for (int round = 0; round < ROUNDS; ++round)
#pragma unroll
                for (int tap = 0; tap < Warp::TAPS; ++tap) accumulate<Inputs...>(pixels, round, tap, tap * STEPS);
#pragma unroll
            for (int row = 0; row < 2 * M; ++row) {
                const unsigned pixel = first + 8 * row + pixel_of(lane / 4);
                if (Computed::PIXELS % (16 * M) == 0 || pixel < Computed::PIXELS)
                    hand_over<0>(row / 2, row % 2, int(pixel / Computed::WIDTH) + Computed::TOP, int(pixel % Computed::WIDTH) + Computed::LEFT, store);
            }
        } while (!ONE_PASS && (first += 16 * M * DOWN) < Computed::PIXELS);
    }
};

// One pixel's channels from `first` on, as yolo_decode.cu reads a head's maps.
template <class Source>
struct Logits {
    const unsigned short* values;

    __device__ Logits(int y, int x, int first) : values(&Source::template at<unsigned short>(y, x, first)) {}
    __device__ float operator[](int index) const { return to_float(values[index]); }
};
