// What the kernels know of one frame of the batch. It lies in device memory and is uploaded with the
// pixels, so that sizes and thresholds change without capturing the CUDA graph again.
// runtime/gpu/staging.py writes it; trtx.tasks.image.placement.Placement explains the geometry.
struct Frame {
    const unsigned char* pixels;                         // BGR
    long long row_stride, pixel_stride, channel_stride;  // in bytes
    double origin_y, origin_x, window_height, window_width;
    int height, width;
    int top, left, rows, columns;
    int packed;  // if not 0, `pixels` has only this many rows for each resized row: those that it samples
    float offset_y, offset_x, gain_y, gain_x;
    float conf, iou;
};
static_assert(sizeof(Frame) == 120, "staging.py packs this struct");
