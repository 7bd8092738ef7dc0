// Fills the inputs of an end2end engine, from frames of any kind that all have one size. One thread a pixel.
// Before this comes letterbox.cu, for its readers.

struct Feeding {
    const Frame* frames;
    unsigned char* pixels;  // [batch, height, width, 3]
    float *conf, *iou;      // these four are null if the engine has no such input
    int *agnostic, *class_filter;
    int height, width, classes;
};
static_assert(sizeof(Feeding) == 64, "runtime/gpu/kernels.py packs this struct");

KERNEL feed(const Feeding call) {
    const Frame& frame = call.frames[blockIdx.y];
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index == 0) {
        if (call.conf) call.conf[blockIdx.y] = frame.conf;
        if (call.iou) call.iou[blockIdx.y] = frame.iou;
        if (call.agnostic) call.agnostic[blockIdx.y] = frame.agnostic;
    }
    if (call.class_filter && index < call.classes)
        call.class_filter[blockIdx.y * call.classes + index] = !frame.classes || (index < frame.class_count && frame.classes[index]);
    if (index >= call.height * call.width) return;
    int colour[3] = {};  // a place in the batch that no frame has taken is black
    if (frame.chroma.u) Yuv{frame}(index / call.width, index % call.width, colour);
    else if (frame.pixels) Interleaved{frame, 0, 2}(index / call.width, index % call.width, colour);
    unsigned char* pixel = call.pixels + ((long long)blockIdx.y * call.height * call.width + index) * 3;
    for (int channel = 0; channel < 3; ++channel) pixel[channel] = colour[channel];
}
