// Each kept object's mask, as the bits inside its box, at the frame's own size. trtx.tasks.masks has the layout.
// A warp makes one word at a time.

struct Masking {
    const Frame* frames;
    const float* kept;        // [batch, 1 + max_objects * width], as `suppress` leaves it
    const float* prototypes;  // [batch, width - 6, rows, columns]
    unsigned* words;          // pinned, [batch, capacity]; what does not fit is left out
    long long capacity;
    int width, max_objects, rows, columns;
    float scale_y, scale_x;  // prototype cells to a network pixel
};

// The whole pixels inside a box.
struct Region {
    int left, top, right, bottom, pitch;  // the last is the number of words in a row

    __device__ Region(const float* box)
        : left(int(ceilf(box[0]))), top(int(ceilf(box[1]))), right(int(ceilf(box[2]))), bottom(int(ceilf(box[3]))),
          pitch((max(right - left, 0) + 31) / 32) {}

    __device__ long long words() const { return (long long)pitch * max(bottom - top, 0); }
};

struct Blend {
    int first, second;
    float fraction;

    __device__ Blend(int pixel, float gain, float offset, float scale, int cells) {
        const float position = fminf(fmaxf(((pixel + .5f) * gain + offset) * scale - .5f, 0.f), cells - 1);
        first = int(position);
        second = min(first + 1, cells - 1);
        fraction = position - first;
    }
};

KERNEL masks(const Masking call) {
    const Frame& frame = call.frames[blockIdx.y];
    const float* kept = call.kept + blockIdx.y * (1 + (long long)call.max_objects * call.width);
    const long long plane = call.rows * call.columns;
    const float* prototypes = call.prototypes + blockIdx.y * (call.width - 6) * plane;
    const int lane = threadIdx.x % 32, warps = gridDim.x * blockDim.x / 32;

    long long word = (blockIdx.x * blockDim.x + threadIdx.x) / 32, start = 0;
    for (int object = 0; object < int(kept[0]); ++object) {
        const float* row = kept + 1 + (long long)object * call.width;
        const Region region(row);
        const long long end = start + region.words();
        for (; word < min(end, call.capacity); word += warps) {
            const int x = region.left + int(word - start) % region.pitch * 32 + lane;
            const Blend across(x, frame.gain_x, frame.offset_x, call.scale_x, call.columns);
            const Blend down(region.top + int(word - start) / region.pitch, frame.gain_y, frame.offset_y, call.scale_y, call.rows);
            float logit = 0.f;
            for (int channel = 0; channel < call.width - 6; ++channel) {
                const auto line = [&](int y) {
                    const float* cells = prototypes + channel * plane + y * call.columns;
                    return cells[across.first] * (1.f - across.fraction) + cells[across.second] * across.fraction;
                };
                logit += row[6 + channel] * (line(down.first) * (1.f - down.fraction) + line(down.second) * down.fraction);
            }
            const unsigned bits = __ballot_sync(~0u, x < region.right && logit > 0.f);
            if (lane == 0) call.words[blockIdx.y * call.capacity + word] = bits;
        }
        start = end;
    }
}
