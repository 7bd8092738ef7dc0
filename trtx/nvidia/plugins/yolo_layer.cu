// YoloLayer_TRT: head maps to [batch, candidates, 6 + extras], as trtx.graph.yolo.YoloDecode describes.
// Before this comes yolo_decode.cu.

// One cell's channels from `first` on, in any layout.
struct Cell {
    const Tensor& map;
    long long start;
    int first, block, step;  // one image's map has under 2^31 values

    __device__ Cell(const Tensor& map, int image, int y, int x, int first)
        : map(map), start(image * map.stride[0] + y * map.stride[2] + x * map.stride[3]),
          first(first), block(map.block), step(map.stride[1] - (1 << map.block)) {}
    __device__ float operator[](int index) const {
        const int channel = first + index;
        return map[start + (channel + (channel >> block) * step)];
    }
};

TRTX_KERNEL {
    const Fields& head = call.fields;
    const int count = call.output.shape[1];
    const long long row = thread_index() / LANES;
    if (row >= (long long)call.output.shape[0] * count) return;

    const int image = unsigned(row) / count;
    int level = 0, rest = unsigned(row) % count;
    for (;; ++level) {
        const int here = head.anchors * call.inputs[level].shape[2] * call.inputs[level].shape[3];
        if (rest < here) break;
        rest -= here;
    }
    const Tensor& map = call.inputs[level];
    const int x = rest % map.shape[3], y = rest / map.shape[3] % map.shape[2];
    const int anchor = rest / (map.shape[3] * map.shape[2]);
    const bool coupled = head.head != DFL && head.head != DISTANCES;
    const int first = anchor * (map.shape[1] / head.anchors);

    const int width = call.output.shape[2];
    const Cell box(map, image, y, x, first);
    const Cell classes = coupled ? Cell(map, image, y, x, first + 5)
                                 : Cell(call.inputs[head.levels + level], image, y, x, 0);
    const Cell extras = coupled || width == 6 ? Cell(map, image, y, x, first + 5 + head.classes)
                                              : Cell(call.inputs[2 * head.levels + level], image, y, x, 0);
    const int per_anchor = head.head == ANCHOR ? 2 : head.head == DARKNET || head.head == NEW_COORDS ? 3 : 0;
    const float* table = head.table + (level * head.anchors + anchor) * per_anchor;
    decode(head, table, head.strides[level], y, x, box, classes, extras, call.result() + row * width, width);
}
