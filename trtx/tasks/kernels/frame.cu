// What the kernels know of one frame of the batch. It lies in device memory and is uploaded with the
// pixels, so that sizes, thresholds and filters change without capturing the CUDA graph again.
// runtime/gpu/staging.py writes it; trtx.tasks.image.placement.Placement explains the geometry.

// The plugin of `layout: end2end` defines this otherwise, and calls these kernels from its own.
#ifndef KERNEL
#define KERNEL extern "C" __global__ void
#endif

// The colour of a YUV frame. trtx.tasks.image.yuv.coefficients gives the weights, in 1,024ths.
struct Chroma {
    const unsigned char *u, *v;  // null unless the frame is YUV
    long long u_row_stride, u_pixel_stride, v_row_stride, v_pixel_stride;
    // A pixel's sample is at (position + phase) >> shift. The phase is 1 along a flipped side of odd length.
    int shift_y, shift_x, phase_y, phase_x;
    int black, gain, blue_u, green_u, green_v, red_v;
};

struct Frame {
    const unsigned char* pixels;                         // BGR, a model's own bands, or Y
    long long row_stride, pixel_stride, channel_stride;  // in bytes; negative ones flip the frame
    Chroma chroma;
    double origin_y, origin_x, window_height, window_width;
    int height, width;
    int top, left, rows, columns;
    int packed;  // if not 0, `pixels` has only this many rows for each resized row: those that it samples
    float offset_y, offset_x, gain_y, gain_x;
    float conf, iou;
    int agnostic;        // if not 0, a box suppresses those of other classes too
    const int* classes;  // [class_count]: not 0 for each class that passes. If null, every class does
    int class_count;     // classes beyond the table do not pass
};
static_assert(sizeof(Frame) == 224, "staging.py packs this struct");
