// YoloLayer_TRT: head maps to [batch, candidates, 6 + extras], as trtx.graph.yolo.YoloDecode describes.
// Four neighbouring threads share a candidate: one box value each, and every fourth class and extra.

enum { ANCHOR = 0, GRID = 1, DFL = 2, DISTANCES = 3 };
constexpr int LANES = 4;

__device__ inline float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }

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

// The mean of the bins' distances under a softmax of their logits.
__device__ inline float expectation(const Cell& logits, const float* distances, int bins) {
    float largest = logits[0];
#pragma unroll 8
    for (int bin = 1; bin < bins; ++bin) largest = fmaxf(largest, logits[bin]);
    float weights = 0.f, sum = 0.f;
#pragma unroll 8
    for (int bin = 0; bin < bins; ++bin) {
        const float weight = expf(logits[bin] - largest);
        weights += weight;
        sum += weight * distances[bin];
    }
    return sum / weights;
}

TRTX_KERNEL {
    const Fields& head = call.fields;
    const int count = call.output.shape[1];
    const long long row = thread_index() / LANES;
    if (row >= (long long)call.output.shape[0] * count) return;
    const int lane = threadIdx.x % LANES;
    const unsigned group = 0xFu << (threadIdx.x % 32 - lane);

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
    const bool coupled = head.head == ANCHOR || head.head == GRID;
    const int first = anchor * (map.shape[1] / head.anchors);

    // The sigmoid rises, so the best class is found among the logits and only one is needed.
    const Cell classes = coupled ? Cell(map, image, y, x, first + 5)
                                 : Cell(call.inputs[head.levels + level], image, y, x, 0);
    float best = -3.4e38f;
    int best_class = 0;
#pragma unroll 10
    for (int index = lane; index < head.classes; index += LANES) {
        const float logit = classes[index];
        if (logit > best) best = logit, best_class = index;
    }
    for (int distance = 1; distance < LANES; distance *= 2) {
        const float other = __shfl_xor_sync(group, best, distance);
        const int other_class = __shfl_xor_sync(group, best_class, distance);
        if (other > best || (other == best && other_class < best_class)) best = other, best_class = other_class;
    }
    float score = sigmoid(best);

    const int width = call.output.shape[2];
    const float stride = head.strides[level];
    float* result = call.result() + row * width;
    const Cell extras = coupled || width == 6 ? Cell(map, image, y, x, first + 5 + head.classes)
                                              : Cell(call.inputs[2 * head.levels + level], image, y, x, 0);
    for (int index = lane; index < width - 6 && !head.angle; index += LANES) {
        float value = extras[index];
        if (head.point_size) {
            const int part = index % head.point_size;
            value = part == 2 ? sigmoid(value) : ((head.direct ? value + .5f : value * 2.f) + (part ? y : x)) * stride;
        }
        result[6 + index] = value;
    }

    // Lanes 0 to 3 find x1, y1, x2 and y2, in cells.
    const int axis = lane % 2;
    float centre = axis ? y : x, side;
    if (coupled) {
        const Cell box(map, image, y, x, first);
        if (head.head == ANCHOR) {
            const float growth = 2.f * sigmoid(box[2 + axis]);
            side = growth * growth * head.table[(level * head.anchors + anchor) * 2 + axis];
            centre += sigmoid(box[axis]) * 2.f - .5f;
        } else {
            side = expf(box[2 + axis]);
            centre += box[axis];
        }
        score *= sigmoid(box[4]);
    } else {
        const Cell bins(map, image, y, x, lane * head.bins);
        const float own = head.head == DFL ? expectation(bins, head.table, head.bins) : bins[0];
        const float opposite = __shfl_xor_sync(group, own, 2);
        float offset = (lane < 2 ? opposite - own : own - opposite) / 2.f;
        if (head.angle) {
            const float angle = head.direct ? extras[0] : (sigmoid(extras[0]) - .25f) * 3.14159265f;
            const float across = __shfl_xor_sync(group, offset, 1);
            offset = offset * cosf(angle) + (axis ? across : -across) * sinf(angle);
            if (lane == 0) result[6] = angle;
        }
        side = own + opposite;
        centre += .5f + offset;
    }
    result[lane] = (centre + (lane < 2 ? -side : side) / 2.f) * stride;
    if (lane < 2) result[4 + lane] = lane ? best_class : score;
}
