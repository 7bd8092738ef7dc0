// A value for each of a frame's pixels, from a network's output. trtx.tasks.maps launches these kernels, and
// each equals its task's `postprocess`. The grid's rows are the frames.

struct Maps {
    const Frame* frames;
    const float* output;  // [batch, planes, rows, columns]
    void* maps;           // pinned; each frame's follows the one before, and one that does not fit is left out
    long long capacity;   // in pixels
    int planes, rows, columns, network_height, network_width;
    int scale;  // a map's pixels along one of the frame's
};
static_assert(sizeof(Maps) == 56, "maps.py packs this struct");

// Calls `write(frame, planes, y, x, index)` for this thread's share of the frame's map.
template <class Write>
__device__ void each_pixel(const Maps& call, const Write& write) {
    const Frame& frame = call.frames[blockIdx.y];
    const int area = call.scale * call.scale, width = frame.width * call.scale;
    long long start = 0;
    for (int before = 0; before < blockIdx.y; ++before) {
        start += (long long)call.frames[before].height * call.frames[before].width * area;
    }
    const unsigned count = unsigned(frame.height) * frame.width * area;
    if (start + count > call.capacity) return;
    const float* planes = call.output + (long long)blockIdx.y * call.planes * call.rows * call.columns;
    for (unsigned pixel = blockIdx.x * blockDim.x + threadIdx.x; pixel < count; pixel += gridDim.x * blockDim.x) {
        write(frame, planes, int(pixel / width), int(pixel % width), start + pixel);
    }
}

// The cells that a pixel blends along one axis: two for a bilinear sample, four for a bicubic one.
template <int COUNT>
struct Taps {
    int cells[COUNT];
    float weights[COUNT];

    __device__ static float near(float d) { return (1.25f * d - 2.25f) * d * d + 1.f; }
    __device__ static float far(float d) { return ((-.75f * d + 3.75f) * d - 6.f) * d + 3.f; }

    __device__ Taps(int pixel, int pixels, int corner, int size, int network, int side) {
        const double position = ((pixel + .5) * size / pixels + corner) * side / network - .5, below = floor(position);
        const float fraction = float(position - below);
        const int first = corner * side / network, last = ((corner + size) * side + network - 1) / network - 1;
        for (int tap = 0; tap < COUNT; ++tap) cells[tap] = min(max(int(below) - (COUNT == 4) + tap, first), last);
        if constexpr (COUNT == 4) {
            weights[0] = far(fraction + 1.f), weights[1] = near(fraction);
            weights[2] = near(1.f - fraction), weights[3] = far(2.f - fraction);
        } else {
            weights[0] = 1.f - fraction, weights[1] = fraction;
        }
    }
};

template <int COUNT>
struct Sampler {
    Taps<COUNT> down, across;
    int columns;

    __device__ Sampler(const Maps& call, const Frame& frame, int y, int x)
        : down(y, frame.height, frame.top, frame.rows, call.network_height, call.rows),
          across(x, frame.width, frame.left, frame.columns, call.network_width, call.columns),
          columns(call.columns) {}

    __device__ float operator()(const float* plane) const {
        float sum = 0.f;
        for (int row = 0; row < COUNT; ++row) {
            const float* cells = plane + down.cells[row] * columns;
            float line = 0.f;
            for (int tap = 0; tap < COUNT; ++tap) line += cells[across.cells[tap]] * across.weights[tap];
            sum += line * down.weights[row];
        }
        return sum;
    }
};

struct Semantic : Maps {
    int wide;         // if not 0, a class takes 16 bits
    float threshold;  // above which a lone plane says foreground
};
static_assert(sizeof(Semantic) == 64, "semantic.py packs this struct");

extern "C" __global__ void semantic(const Semantic call) {
    each_pixel(call, [&](const Frame& frame, const float* planes, int y, int x, long long index) {
        const Sampler<2> sample(call, frame, y, x);
        float best = sample(planes);
        int chosen = call.planes == 1 && best > call.threshold;
        for (int plane = 1; plane < call.planes; ++plane) {
            const float logit = sample(planes + (long long)plane * call.rows * call.columns);
            if (logit > best) best = logit, chosen = plane;
        }
        if (call.wide) static_cast<unsigned short*>(call.maps)[index] = chosen;
        else static_cast<unsigned char*>(call.maps)[index] = chosen;
    });
}

extern "C" __global__ void depth(const Maps call) {
    each_pixel(call, [&](const Frame& frame, const float* plane, int y, int x, long long index) {
        static_cast<float*>(call.maps)[index] = Sampler<4>(call, frame, y, x)(plane);
    });
}

// For blue, green and red: the plane that holds the colour, and what turns its values into 0 to 255.
struct Restore : Maps {
    int plane[3];
    float gain[3], offset[3];
    int unused;
};
static_assert(sizeof(Restore) == 96, "restore.py packs this struct");

// A pixel is one word, BGR and a spare byte, since single bytes cross the bus slowly.
extern "C" __global__ void restore(const Restore call) {
    each_pixel(call, [&](const Frame&, const float* planes, int y, int x, long long index) {
        unsigned word = 0;
        for (int colour = 0; colour < 3; ++colour) {
            const float value = planes[((long long)call.plane[colour] * call.rows + y) * call.columns + x];
            const float level = fminf(fmaxf(value * call.gain[colour] + call.offset[colour], 0.f), 255.f);
            word |= unsigned(rintf(level)) << 8 * colour;
        }
        static_cast<unsigned*>(call.maps)[index] = word;
    });
}
