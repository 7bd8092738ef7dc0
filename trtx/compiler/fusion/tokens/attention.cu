// Attention among tokens, and deformable attention on maps. Before this comes tokens.cu.

// A warp takes one head of 16 queries through the keys, with a running softmax, so no score is ever stored.
// Scores and sums are FP32. A product does not depend on the order of its terms, so features are dealt to the
// tensor cores in the order that gives each lane neighbours in memory.
template <unsigned HEADS, unsigned FEATURES, class Queries, class Keys, class Values, class Write>
__device__ inline void attend(Queries queries, Keys keys, Values values, float scale, Write write) {
    constexpr unsigned STEPS = ceil_div(FEATURES, 16), OF_KEY = FEATURES / 4, OF_VALUE = FEATURES / 8;
    constexpr unsigned BLOCKS = FEATURES > 32 ? 2 : 4;  // of 8 keys, in one turn
    const unsigned quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    scale *= 1.44269504f;  // for exp2f
#pragma unroll 1
    for (unsigned item = threadIdx.x / 32; item < HEADS * ROWS / 16; item += WARPS) {
        const unsigned head = item % HEADS * FEATURES, token = first_token() + item / HEADS * 16 + quad;
        unsigned q[STEPS][4] = {};
#pragma unroll
        for (unsigned n = 0; n < OF_KEY; ++n) {
            const unsigned t = token + n % 2 * 8, i = head + member * OF_KEY + n / 2 * 2;
            q[n / 4][n % 4] = to_halves(queries(t, i), queries(t, i + 1));
        }
        float sums[OF_VALUE][4] = {}, peaks[2] = {lowest(), lowest()}, totals[2] = {};
        struct {
            Halves<OF_KEY> k[BLOCKS];
            Halves<OF_VALUE> v[2 * BLOCKS];
        } next;
        const auto fetch = [&](unsigned start) {
#pragma unroll
            for (unsigned n = 0; n < BLOCKS; ++n) next.k[n] = keys.template halves<OF_KEY>(start + 8 * n + quad, head + member * OF_KEY);
#pragma unroll
            for (unsigned n = 0; n < 2 * BLOCKS; ++n)
                next.v[n] = values.template halves<OF_VALUE>(start + n / 2 * 8 + 2 * member + n % 2, head + quad * OF_VALUE);
        };
        fetch(0);
#pragma unroll 1
        for (unsigned start = 0; start < Keys::count; start += 8 * BLOCKS) {
            const auto [k, v] = next;
            fetch(start + 8 * BLOCKS);
            float scores[BLOCKS][4] = {};
#pragma unroll
            for (unsigned n = 0; n < BLOCKS * STEPS; ++n) {
                const unsigned block = n % BLOCKS, step = n / BLOCKS;
                unsigned b[2] = {};
                for (unsigned j = 0; j < 2; ++j)
                    if (const unsigned i = 4 * step + 2 * j; i < OF_KEY) b[j] = paired(k[block].bits[i], k[block].bits[i + 1]);
                multiply(scores[block], q[step], b);
            }
#pragma unroll
            for (unsigned row = 0; row < 2; ++row) {
                float peak = peaks[row];
#pragma unroll
                for (unsigned n = 0; n < 2 * BLOCKS; ++n) {
                    float& x = scores[n / 2][2 * row + n % 2];
                    x = start + n / 2 * 8 + 2 * member + n % 2 < Keys::count ? x * scale : lowest();
                    peak = fmaxf(peak, x);
                }
                peak = across_lanes<Max, 4>(peak);
                const float shrink = fast_exp2(peaks[row] - peak);
                peaks[row] = peak, totals[row] *= shrink;
#pragma unroll
                for (unsigned n = 0; n < 2 * OF_VALUE; ++n) sums[n / 2][2 * row + n % 2] *= shrink;
#pragma unroll
                for (unsigned n = 0; n < 2 * BLOCKS; ++n) {
                    float& x = scores[n / 2][2 * row + n % 2];
                    totals[row] += x = fast_exp2(x - peak);
                }
            }
#pragma unroll
            for (unsigned n = 0; n < BLOCKS; n += 2) {
                unsigned a[4];
                for (unsigned j = 0; j < 4; ++j) a[j] = to_halves(scores[n + j / 2][j % 2 * 2], scores[n + j / 2][j % 2 * 2 + 1]);
#pragma unroll
                for (unsigned i = 0; i < OF_VALUE; ++i) {
                    const unsigned b[2] = {paired(v[2 * n].bits[i], v[2 * n + 1].bits[i]), paired(v[2 * n + 2].bits[i], v[2 * n + 3].bits[i])};
                    multiply(sums[i], a, b);
                }
            }
        }
#pragma unroll
        for (unsigned row = 0; row < 2; ++row) {
            const float share = 1.f / across_lanes<Sum, 4>(totals[row]);
#pragma unroll
            for (unsigned n = 0; n < 2 * OF_VALUE; ++n)
                write(token + 8 * row, head + 2 * member * OF_VALUE + n, sums[n % OF_VALUE][2 * row + n / OF_VALUE] * share);
        }
    }
}

// One map of deformable attention, whose channels from START are each sampled at POINTS positions.
template <int HEIGHT, int WIDTH, unsigned START, unsigned POINTS, class Map>
struct Level {
    Map map;

    // Adds its samples to the sums of 8 channels, and moves `sample` past them.
    template <class Positions, class Weights>
    __device__ void add(float (&sums)[8], Positions positions, Weights weights, unsigned t, unsigned& sample, unsigned channel) const {
#pragma unroll 4
        for (unsigned point = 0; point < POINTS; ++point, ++sample) {
            const float x = fmaf(positions(t, 2 * sample), WIDTH, -.5f), y = fmaf(positions(t, 2 * sample + 1), HEIGHT, -.5f);
            const float left = floorf(x), top = floorf(y), weight = weights(t, sample);
#pragma unroll
            for (unsigned corner = 0; corner < 4; ++corner) {
                const float column = left + corner % 2, row = top + corner / 2;
                // A corner outside the map reads a pixel too, with a share of 0, so that no load waits on a branch.
                const bool inside = column >= 0 && column < WIDTH && row >= 0 && row < HEIGHT;
                const float share = (1.f - fabsf(x - column)) * (1.f - fabsf(y - row)) * (inside ? weight : 0.f);
                const Halves<8> pixel = map.template halves<8>(inside ? int(row) * WIDTH + int(column) : 0, START + channel);
#pragma unroll
                for (unsigned n = 0; n < 8; ++n) sums[n] = fmaf(share, to_float(pixel.bits[n]), sums[n]);
            }
        }
    }
};

// A thread takes 8 channels of one head of one query through every level.
template <unsigned HEADS, unsigned FEATURES, unsigned SAMPLES, class Positions, class Weights, class Write, class... Levels>
__device__ inline void attend_at_points(Positions positions, Weights weights, Write write, Levels... levels) {
    constexpr unsigned VECTORS = HEADS * FEATURES / 8;
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < ROWS * VECTORS; item += THREADS) {
        const unsigned t = first_token() + item / VECTORS, channel = item % VECTORS * 8;
        unsigned sample = channel / FEATURES * SAMPLES;
        float sums[8] = {};
        (levels.add(sums, positions, weights, t, sample, channel), ...);
#pragma unroll
        for (unsigned n = 0; n < 8; ++n) write(t, channel + n, sums[n]);
    }
}
