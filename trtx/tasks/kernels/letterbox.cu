// Frames to the network's input: resize, pad, order the colours and normalise. One thread an input pixel.

enum { LINEAR = 0, PIL_BILINEAR = 1, PIL_BICUBIC = 2 };

struct Letterbox {
    const Frame* frames;
    void* tensor;
    long long image_stride, channel_stride, row_stride, pixel_stride;  // of the tensor, in elements
    int height, width, channels;                                       // before folding
    int fold, half, interpolation, rgb, pad;
    float divide, mean[3], deviation[3];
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

__device__ void sample_linear(const Frame& frame, int y, int x, int* colour) {
    Taps rows(y, int(frame.window_height), frame.rows, false);
    const Taps columns(x, int(frame.window_width), frame.columns, true);
    long long origin = (long long)frame.origin_x * frame.pixel_stride;
    if (frame.packed) {
        rows.first = y * frame.packed;
        rows.second = rows.first + frame.packed - 1;
    } else {
        origin += (long long)frame.origin_y * frame.row_stride;
    }
    for (int channel = 0; channel < 3; ++channel) {
        const auto blend = [&](int row, int weight) {
            if (weight == 0) return 0;
            const unsigned char* line = frame.pixels + origin + row * frame.row_stride + channel * frame.channel_stride;
            int sum = line[columns.first * frame.pixel_stride] * columns.first_weight;
            if (columns.second_weight) sum += line[columns.second * frame.pixel_stride] * columns.second_weight;
            return weight * (sum >> 4) >> 16;
        };
        colour[channel] = (blend(rows.first, rows.first_weight) + blend(rows.second, rows.second_weight) + 2) >> 2;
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

__device__ void sample_pillow(const Frame& frame, int y, int x, bool cubic, int* colour) {
    const Filter rows(y, frame.origin_y, frame.window_height, frame.rows, frame.height, cubic);
    const Filter columns(x, frame.origin_x, frame.window_width, frame.columns, frame.width, cubic);
    float sum[3] = {};
    for (int row = rows.first; row < rows.end; ++row) {
        float line[3] = {};
        for (int column = columns.first; column < columns.end; ++column) {
            const unsigned char* pixel = frame.pixels + row * frame.row_stride + column * frame.pixel_stride;
            const float weight = columns.weight(column);
            for (int channel = 0; channel < 3; ++channel) line[channel] += weight * pixel[channel * frame.channel_stride];
        }
        // Pillow rounds to bytes between its two passes.
        for (int channel = 0; channel < 3; ++channel) sum[channel] += rows.weight(row) * columns.byte(line[channel]);
    }
    for (int channel = 0; channel < 3; ++channel) colour[channel] = int(rows.byte(sum[channel]));
}

extern "C" __global__ void letterbox(const Letterbox call) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= call.height * call.width) return;
    // The pixels of a folded square go to neighbouring threads, whose writes then lie together.
    const int square = index / (call.fold * call.fold), within = index % (call.fold * call.fold);
    const int row = square / (call.width / call.fold), column = square % (call.width / call.fold);
    const Frame& frame = call.frames[blockIdx.y];
    const int y = row * call.fold + within / call.fold - frame.top, x = column * call.fold + within % call.fold - frame.left;

    int colour[3] = {call.pad, call.pad, call.pad};
    if (y >= 0 && y < frame.rows && x >= 0 && x < frame.columns) {
        if (call.interpolation == LINEAR) sample_linear(frame, y, x, colour);
        else sample_pillow(frame, y, x, call.interpolation == PIL_BICUBIC, colour);
    }
    const int grey = (colour[0] * 3735 + colour[1] * 19235 + colour[2] * 9798 + 16384) >> 15;  // as OpenCV

    const long long first = blockIdx.y * call.image_stride + row * call.row_stride + column * call.pixel_stride;
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) {
        if (channel == call.channels) return;
        const int byte = call.channels == 1 ? grey : call.rgb ? colour[2 - channel] : colour[channel];
        const float value = (byte / call.divide - call.mean[channel]) / call.deviation[channel];
        const long long offset = first + (within * call.channels + channel) * call.channel_stride;
        if (call.half) {
            unsigned short bits;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
            static_cast<unsigned short*>(call.tensor)[offset] = bits;
        } else {
            static_cast<float*>(call.tensor)[offset] = value;
        }
    }
}
