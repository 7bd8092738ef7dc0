// The two layers of `layout: end2end`. Before this come the runtime's kernels, as functions. What the host tells them
// there, they are told here by the call: end2end.py has its tensors and fields.

enum { LETTERBOX = 0, CORNER = 1, CROP = 2, STRETCH = 3 };
enum { FRAMES, CANDIDATES, CONF, IOU, AGNOSTIC, CLASS_FILTER, PROTOTYPES };  // the inputs; the letterbox has the first
enum { COUNT, BOXES, SCORES, CLASSES, EXTRAS, MASK_STARTS };                  // the outputs of NMS

// Where one side of a frame lands, as trtx.tasks.image.placement.place has it.
struct Span {
    double origin = 0., window, gain;
    int corner = 0, size;

    __device__ Span(const Fields& fields, const int* frame, int axis) {
        const int* network = fields.network;
        const int side = frame[axis];
        window = side, size = network[axis];
        if (fields.resize == CROP) {
            const int tight = (long long)frame[0] * network[1] > (long long)frame[1] * network[0], exact = fields.uncropped[tight];
            if (fields.interpolation == LINEAR) {
                window = fmax(1., fmin(double(side), rint(double(frame[tight]) * size / exact)));
                origin = floor((side - window) / 2.);
            } else {
                const double resized = fmax(double(size), double((long long)exact * side / frame[tight]));
                window = double(size) * side / resized;
                origin = rint((resized - size) / 2.) * side / resized;
            }
        }
        gain = size / window;
        if (fields.resize != LETTERBOX && fields.resize != CORNER) return;
        gain = fmin(double(network[0]) / frame[0], double(network[1]) / frame[1]);
        size = max(1, int(fields.resize == LETTERBOX ? rint(side * gain) : side * gain));
        if (fields.resize == LETTERBOX) corner = (network[axis] - size) / 2;
    }

    __device__ float offset() const { return float(corner - origin * gain); }
};

__device__ Frame placed(const Call& call) {
    const int size[] = {call.inputs[FRAMES].shape[1], call.inputs[FRAMES].shape[2]};
    const Span y(call.fields, size, 0), x(call.fields, size, 1);
    Frame frame{};
    frame.origin_y = y.origin, frame.origin_x = x.origin, frame.window_height = y.window, frame.window_width = x.window;
    frame.height = size[0], frame.width = size[1];
    frame.top = y.corner, frame.left = x.corner, frame.rows = y.size, frame.columns = x.size;
    frame.offset_y = y.offset(), frame.offset_x = x.offset(), frame.gain_y = float(y.gain), frame.gain_x = float(x.gain);
    return frame;
}

// Each layer's workspace starts with the batch's frames.
__device__ Frame* frames_of(const Call& call) { return static_cast<Frame*>(call.workspace); }

TRTX_NAMED_KERNEL(end2end_place) { frames_of(call)[blockIdx.y] = placed(call); }

// A plugin cannot take bytes, so TensorRT has made floats of them.
struct Floats {
    const Tensor& frames;

    __device__ void operator()(int row, int column, int* values) const {
        const long long pixel = blockIdx.y * frames.stride[0] + row * frames.stride[1] + column * 3;
        for (int channel = 0; channel < 3; ++channel) values[channel] = int(frames[pixel + channel]);
    }
};

TRTX_NAMED_KERNEL(end2end_letterbox) {
    const Fields& fields = call.fields;
    const Tensor& tensor = call.outputs[0];
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= fields.network[0] * fields.network[1]) return;
    const Letterbox letterbox{frames_of(call), tensor.data, tensor.stride[0], tensor.stride[1], tensor.stride[2], tensor.stride[3],
                              fields.network[0], fields.network[1], fields.channels, fields.fold, tensor.half,
                              fields.interpolation, fields.rgb, fields.pad, fields.divide};
    const Target target(letterbox, index);
    int colour[3];
    target.sample(Floats{call.inputs[FRAMES]}, false, colour);
    target.store_colour(colour, fields.mean, fields.deviation);
    // HWC8 pads each pixel's channels. Their weights are zero, which would not cancel a NaN that lay there.
    if (tensor.stride[1] != 1 || index % (fields.fold * fields.fold)) return;
    for (int channel = tensor.shape[1]; channel < tensor.stride[3]; ++channel) target.store(channel, 0, 0.f, 1.f);
}

// After the frames come the keys, the counts of those that passed, and the kept rows.
__device__ Suppression suppression_of(const Call& call) {
    const int batch = call.inputs[FRAMES].shape[0], count = call.inputs[CANDIDATES].shape[1];
    Key* keys = reinterpret_cast<Key*>(frames_of(call) + batch);
    int* passed = reinterpret_cast<int*>(keys + 2LL * batch * count);
    float* kept = reinterpret_cast<float*>(passed + batch);
    return {frames_of(call), call.inputs[CANDIDATES].as<float>(), keys, passed, kept, kept, count,
            call.inputs[CANDIDATES].shape[2], call.outputs[SCORES].shape[1], call.fields.point_size, call.fields.rotated};
}

// This frame's row of a setting. TensorRT does not check that it has as many rows as there are frames.
template <class Element>
__device__ const Element* setting(const Tensor& tensor) {
    return tensor.as<Element>() + min(int(blockIdx.y), tensor.shape[0] - 1) * tensor.stride[0];
}

TRTX_NAMED_KERNEL(end2end_prepare) {
    Frame frame = placed(call);
    frame.conf = *setting<float>(call.inputs[CONF]);
    frame.iou = *setting<float>(call.inputs[IOU]);
    frame.agnostic = *setting<int>(call.inputs[AGNOSTIC]);
    frame.classes = setting<int>(call.inputs[CLASS_FILTER]);
    frame.class_count = call.inputs[CLASS_FILTER].shape[1];
    frames_of(call)[blockIdx.y] = frame;
    suppression_of(call).passed[blockIdx.y] = 0;
}

TRTX_NAMED_KERNEL(end2end_gather) { gather(suppression_of(call)); }
TRTX_NAMED_KERNEL(end2end_suppress_rotated) { suppress_rotated(suppression_of(call)); }
// A block of 512 threads fits only if the compiler knows of it.
TRTX_NAMED_KERNEL(__launch_bounds__(512) end2end_suppress) { suppress(suppression_of(call)); }

// A frame's number of objects, and then their rows.
__device__ const float* kept_of(const Suppression& nms) { return nms.kept + blockIdx.y * (1 + (long long)nms.max_objects * nms.width); }

// Deals the kept rows out to the outputs. One thread a value.
TRTX_NAMED_KERNEL(end2end_unpack) {
    const Suppression nms = suppression_of(call);
    const int index = blockIdx.x * blockDim.x + threadIdx.x, column = index % nms.width;
    if (index >= nms.max_objects * nms.width) return;
    const float* kept = kept_of(nms);
    const float value = index / nms.width < int(kept[0]) ? kept[1 + index] : 0.f;
    const long long object = (long long)blockIdx.y * nms.max_objects + index / nms.width;
    if (index == 0) call.outputs[COUNT].as<int>()[blockIdx.y] = int(kept[0]);
    if (column < 4) call.outputs[BOXES].as<float>()[object * 4 + column] = value;
    else if (column == 4) call.outputs[SCORES].as<float>()[object] = value;
    else if (column == 5) call.outputs[CLASSES].as<int>()[object] = int(value);
    else if (nms.point_size || nms.rotated) call.outputs[EXTRAS].as<float>()[object * (nms.width - 6) + column - 6] = value;
}

// Zeroes the masks' words, while one thread of each frame finds where each mask will start.
TRTX_NAMED_KERNEL(end2end_lay_out_masks) {
    const long long capacity = call.outputs[EXTRAS].shape[1], word = thread_index();
    if (word < capacity) call.outputs[EXTRAS].as<int>()[blockIdx.y * capacity + word] = 0;
    if (word) return;
    const Suppression nms = suppression_of(call);
    const float* kept = kept_of(nms);
    int* starts = call.outputs[MASK_STARTS].as<int>() + (long long)blockIdx.y * nms.max_objects;
    const int count = int(kept[0]);
    long long start = 0;
    for (int object = 0; object < count; ++object) {
        const long long end = start + Region(kept + 1 + (long long)object * nms.width).words();
        starts[object] = end <= capacity ? int(start) : -1;
        start = end;
    }
    for (int object = count; object < nms.max_objects; ++object) starts[object] = 0;
}

TRTX_NAMED_KERNEL(end2end_masks) {
    const Suppression nms = suppression_of(call);
    const Tensor &prototypes = call.inputs[PROTOTYPES], &words = call.outputs[EXTRAS];
    const int rows = prototypes.shape[2], columns = prototypes.shape[3];
    masks({nms.frames, nms.kept, prototypes.as<float>(), words.as<unsigned>(), words.shape[1], nms.width, nms.max_objects,
           rows, columns, float(double(rows) / call.fields.network[0]), float(double(columns) / call.fields.network[1])});
}
