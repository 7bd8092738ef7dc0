// One candidate of a YOLO head to its row, as YoloDecode describes it.
// Four neighbouring threads share a candidate: one box value each, and every fourth class and extra.

enum { ANCHOR = 0, GRID = 1, DFL = 2, DISTANCES = 3, DARKNET = 4, NEW_COORDS = 5 };
constexpr int LANES = 4;

__device__ inline float sigmoid(float x) { return 1.f / (1.f + expf(-x)); }

// The mean of the bins' distances under a softmax of their logits, which start at `first`.
template <class Box>
__device__ inline float expectation(const Box& logits, int first, const float* distances, int bins) {
    float largest = logits[first];
#pragma unroll 8
    for (int bin = 1; bin < bins; ++bin) largest = fmaxf(largest, logits[first + bin]);
    float weights = 0.f, sum = 0.f;
#pragma unroll 8
    for (int bin = 0; bin < bins; ++bin) {
        const float weight = expf(logits[first + bin] - largest);
        weights += weight;
        sum += weight * distances[bin];
    }
    return sum / weights;
}

// `box`, `classes` and `extras` give the candidate's logits by index. `table` holds its anchor's width and height
// (and Darknet's scale_x_y), or each bin's distance. `result` is its row, of `width` values.
template <class Head, class Box, class Classes, class Extras>
__device__ inline void decode(const Head& head, const float* table, float stride, int y, int x, const Box& box,
                              const Classes& classes, const Extras& extras, float* result, int width) {
    const int lane = threadIdx.x % LANES;
    const unsigned group = 0xFu << (threadIdx.x % 32 - lane);

    // The sigmoid rises, so the best class is found among the logits and only one is needed.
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

    for (int index = lane; index < width - 6 && !head.angle; index += LANES) {
        float value = extras[index];
        if (const int point_size = head.point_size) {
            const int part = index % point_size;
            value = part == 2 ? sigmoid(value) : ((head.direct ? value + .5f : value * 2.f) + (part ? y : x)) * stride;
        }
        result[6 + index] = value;
    }

    // Lanes 0 to 3 find x1, y1, x2 and y2, in cells.
    const int axis = lane % 2;
    float centre = axis ? y : x, side;
    if (head.head != DFL && head.head != DISTANCES) {
        if (head.head == ANCHOR) {
            const float growth = 2.f * sigmoid(box[2 + axis]);
            side = growth * growth * table[axis];
            centre += sigmoid(box[axis]) * 2.f - .5f;
        } else if (head.head == GRID) {
            side = expf(box[2 + axis]);
            centre += box[axis];
        } else {  // Darknet's anchors are in pixels
            const float growth = 2.f * sigmoid(box[2 + axis]);
            side = (head.head == DARKNET ? expf(box[2 + axis]) : growth * growth) * table[axis] / stride;
            centre += (sigmoid(box[axis]) - .5f) * table[2] + .5f;
        }
        score *= sigmoid(box[4]);
    } else {
        const float own = head.head == DFL ? expectation(box, lane * head.bins, table, head.bins) : box[lane];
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
