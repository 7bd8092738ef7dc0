// Frames to the network's input: resize, pad, order the colours and normalise. One thread an input pixel.

enum { LINEAR = 0, PIL_BILINEAR = 1, PIL_BICUBIC = 2 };

struct Letterbox {
    const Frame* frames;
    void* tensor;
    long long image_stride, channel_stride, row_stride, pixel_stride;  // of the tensor, in elements
    int height, width, channels;                                       // before folding
    int fold, half, interpolation, rgb, pad;
    float divide;
};
static_assert(sizeof(Letterbox) == 88, "kernels.py packs this struct");

// The readers give three values of a frame's pixel.

// Three channels from `first` on. Those past `last` repeat it.
struct Interleaved {
    const Frame& frame;
    int first, last;

    __device__ void operator()(int row, int column, int* values) const {
        const unsigned char* pixel = frame.pixels + row * frame.row_stride + column * frame.pixel_stride;
        for (int index = 0; index < 3; ++index) values[index] = pixel[min(first + index, last) * frame.channel_stride];
    }
};

// BGR. Each pixel is converted before it is blended, so the result is that of resizing the converted frame.
struct Yuv {
    const Frame& frame;

    __device__ static int byte(int fixed) { return min(max((fixed + 512) >> 10, 0), 255); }

    __device__ void operator()(int row, int column, int* values) const {
        const Chroma& chroma = frame.chroma;
        const int y = (frame.pixels[row * frame.row_stride + column * frame.pixel_stride] - chroma.black) * chroma.gain;
        row = (row + chroma.phase_y) >> chroma.shift_y;
        column = (column + chroma.phase_x) >> chroma.shift_x;
        const int u = chroma.u[row * chroma.u_row_stride + column * chroma.u_pixel_stride] - 128;
        const int v = chroma.v[row * chroma.v_row_stride + column * chroma.v_pixel_stride] - 128;
        values[0] = byte(y + u * chroma.blue_u);
        values[1] = byte(y + u * chroma.green_u + v * chroma.green_v);
        values[2] = byte(y + v * chroma.red_v);
    }
};

// The two pixels that OpenCV's INTER_LINEAR blends, with its 11-bit weights.
struct Taps {
    int first, second, first_weight, second_weight;

    __device__ Taps(int position, int source, int resized, bool horizontal) {
        const float centre = float((position + .5) * (1. / (double(resized) / source)) - .5);
        const int below = int(floorf(centre));
        const bool outside = horizontal && (below < 0 || below >= source - 1);
        const float fraction = outside ? 0.f : centre - below;
        first = min(max(below, 0), source - 1);
        second = min(max(below + 1, 0), source - 1);
        first_weight = __float2int_rn((1.f - fraction) * 2048.f);
        second_weight = __float2int_rn(fraction * 2048.f);
    }
};

template <class Reader>
__device__ void sample_linear(const Frame& frame, const Reader& read, int y, int x, bool ties_to_even, int* colour) {
    Taps rows(y, int(frame.window_height), frame.rows, false);
    const Taps columns(x, int(frame.window_width), frame.columns, true);
    const int top = frame.packed ? 0 : int(frame.origin_y), left = int(frame.origin_x);
    if (frame.packed) {
        rows.first = y * frame.packed;
        rows.second = rows.first + frame.packed - 1;
    }
    int sum[3] = {};
    const auto blend = [&](int row, int weight) {
        if (weight == 0) return;
        int first[3], second[3] = {};
        // With `resize: pad` the window passes the frame's edge, which is repeated.
        row = min(top + row, frame.height - 1);
        read(row, min(left + columns.first, frame.width - 1), first);
        if (columns.second_weight) read(row, left + columns.second, second);
        for (int channel = 0; channel < 3; ++channel) {
            const int line = first[channel] * columns.first_weight + second[channel] * columns.second_weight;
            sum[channel] += weight * (line >> 4) >> 16;
        }
    };
    blend(rows.first, rows.first_weight);
    blend(rows.second, rows.second_weight);
    for (int channel = 0; channel < 3; ++channel) {
        colour[channel] = (sum[channel] + (ties_to_even ? 1 + (sum[channel] >> 2 & 1) : 2)) >> 2;
    }
}

// Pillow's filter along one axis, which widens when shrinking so that every pixel counts.
struct Filter {
    bool cubic;
    int first, end;
    float start, inverse_width, total = 0.f;

    __device__ Filter(int position, double origin, double window, int resized, int limit, bool cubic) : cubic(cubic) {
        const double scale = window / resized, width = fmax(scale, 1.), centre = origin + (position + .5) * scale;
        const double support = cubic ? 2. * width : width;
        first = max(int(centre - support + .5), 0);
        end = min(int(centre + support + .5), limit);
        start = float(first + .5 - centre);
        inverse_width = float(1. / width);
        for (int index = first; index < end; ++index) total += weight(index);
    }

    __device__ float weight(int index) const {
        const float d = fabsf((index - first + start) * inverse_width);
        if (!cubic) return fmaxf(1.f - d, 0.f);
        return d < 1.f ? (1.5f * d - 2.5f) * d * d + 1.f : d < 2.f ? -.5f * (((d - 5.f) * d + 8.f) * d - 4.f) : 0.f;
    }

    __device__ float byte(float sum) const { return fminf(fmaxf(floorf(sum / total + .5f), 0.f), 255.f); }
};

template <class Reader>
__device__ void sample_pillow(const Frame& frame, const Reader& read, int y, int x, bool cubic, int* colour) {
    const Filter rows(y, frame.origin_y, frame.window_height, frame.rows, frame.height, cubic);
    const Filter columns(x, frame.origin_x, frame.window_width, frame.columns, frame.width, cubic);
    float sum[3] = {};
    for (int row = rows.first; row < rows.end; ++row) {
        float line[3] = {};
        for (int column = columns.first; column < columns.end; ++column) {
            int pixel[3];
            read(row, column, pixel);
            const float weight = columns.weight(column);
            for (int channel = 0; channel < 3; ++channel) line[channel] += weight * pixel[channel];
        }
        // Pillow rounds to bytes between its two passes.
        for (int channel = 0; channel < 3; ++channel) sum[channel] += rows.weight(row) * columns.byte(line[channel]);
    }
    for (int channel = 0; channel < 3; ++channel) colour[channel] = int(rows.byte(sum[channel]));
}

// The pixel of the network's input that this thread fills.
struct Target {
    const Letterbox call;
    const Frame& frame;
    int y, x;          // in the resized frame
    long long offset;  // of its first channel in the tensor

    __device__ Target(const Letterbox& call, int index) : call(call), frame(call.frames[blockIdx.y]) {
        // The pixels of a folded square go to neighbouring threads, whose writes then lie together.
        const int square = index / (call.fold * call.fold), within = index % (call.fold * call.fold);
        const int row = square / (call.width / call.fold), column = square % (call.width / call.fold);
        y = row * call.fold + within / call.fold - frame.top;
        x = column * call.fold + within % call.fold - frame.left;
        offset = blockIdx.y * call.image_stride + row * call.row_stride + column * call.pixel_stride +
                 within * call.channels * call.channel_stride;
    }

    template <class Reader>
    __device__ void sample(const Reader& read, bool ties_to_even, int* colour) const {
        if (y < 0 || y >= frame.rows || x < 0 || x >= frame.columns) colour[0] = colour[1] = colour[2] = call.pad;
        else if (call.interpolation == LINEAR) sample_linear(frame, read, y, x, ties_to_even, colour);
        else sample_pillow(frame, read, y, x, call.interpolation == PIL_BICUBIC, colour);
    }

    __device__ void store(int channel, int byte, float mean, float deviation) const {
        const float value = (byte / call.divide - mean) / deviation;
        const long long element = offset + channel * call.channel_stride;
        if (call.half) {
            unsigned short bits;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
            static_cast<unsigned short*>(call.tensor)[element] = bits;
        } else {
            static_cast<float*>(call.tensor)[element] = value;
        }
    }

    __device__ void store_colour(const int* colour, const float* mean, const float* deviation) const {
        const int grey = (colour[0] * 3735 + colour[1] * 19235 + colour[2] * 9798 + 16384) >> 15;  // as OpenCV
#pragma unroll
        for (int channel = 0; channel < 3; ++channel) {
            if (channel == call.channels) return;
            const int byte = call.channels == 1 ? grey : call.rgb ? colour[2 - channel] : colour[channel];
            store(channel, byte, mean[channel], deviation[channel]);
        }
    }
};

template <int CHANNELS>
struct Arguments {
    Letterbox call;
    float mean[CHANNELS], deviation[CHANNELS];
};

// For a model of three channels, or of one.
KERNEL letterbox(const Arguments<3> arguments) {
    const Letterbox& call = arguments.call;
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= call.height * call.width) return;
    const Target target(call, index);
    int colour[3];
    if (target.frame.chroma.u) target.sample(Yuv{target.frame}, false, colour);
    else target.sample(Interleaved{target.frame, 0, 2}, false, colour);
    target.store_colour(colour, arguments.mean, arguments.deviation);
}

// For a model of any other number of channels, which keep their order. The most is trtx.graph.dims.MAX_CHANNELS.
KERNEL letterbox_bands(const Arguments<128> arguments) {
    const Letterbox& call = arguments.call;
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= call.height * call.width) return;
    const Target target(call, index);
    const Frame& frame = target.frame;
    // OpenCV halves an image by another route, which rounds otherwise unless it has 1, 3 or 4 channels.
    const bool ties_to_even =
        call.channels != 4 && frame.window_height == 2 * frame.rows && frame.window_width == 2 * frame.columns;
    for (int first = 0; first < call.channels; first += 3) {
        int values[3];
        target.sample(Interleaved{frame, first, call.channels - 1}, ties_to_even, values);
#pragma unroll
        for (int step = 0; step < 3; ++step) {
            const int channel = first + step;
            if (channel == call.channels) return;
            target.store(channel, values[step], arguments.mean[channel], arguments.deviation[channel]);
        }
    }
}
