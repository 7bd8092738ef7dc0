// Reads a detector's candidates for nvinfer, which then does NMS and moves the boxes to the frame's pixels.
// A candidate is x1, y1, x2, y2 in the network's pixels, a score, a class, and any values of other tasks.
// Before this comes TRTX_OUTPUT, the name of their tensor.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "nvdsinfer_custom_impl.h"

extern "C" bool NvDsInferParseTrtx(std::vector<NvDsInferLayerInfo> const& layers, NvDsInferNetworkInfo const& network,
                                   NvDsInferParseDetectionParams const& settings,
                                   std::vector<NvDsInferObjectDetectionInfo>& objects) {
    const auto layer = std::find_if(layers.begin(), layers.end(),
                                    [](const NvDsInferLayerInfo& x) { return !std::strcmp(x.layerName, TRTX_OUTPUT); });
    if (layer == layers.end() || layer->dataType != FLOAT || layer->inferDims.numDims != 2 || layer->inferDims.d[1] < 6) {
        std::fprintf(stderr, "the engine has no FP32 output %s of [candidates, 6]; export it again\n", TRTX_OUTPUT);
        return false;
    }
    const float width = network.width, height = network.height;
    const float* row = static_cast<const float*>(layer->buffer);
    for (unsigned index = 0; index < layer->inferDims.d[0]; ++index, row += layer->inferDims.d[1]) {
        if (!(row[5] >= 0 && row[5] < settings.numClassesConfigured)) continue;
        NvDsInferObjectDetectionInfo object{};  // newer releases have more members, which must be 0
        object.classId = row[5];
        object.detectionConfidence = row[4];
        if (!(row[4] > settings.perClassPreclusterThreshold[object.classId])) continue;
        if (!std::isfinite(row[0] + row[1] + row[2] + row[3] + row[4])) continue;
        object.left = std::clamp(row[0], 0.f, width);
        object.top = std::clamp(row[1], 0.f, height);
        object.width = std::clamp(row[2], 0.f, width) - object.left;
        object.height = std::clamp(row[3], 0.f, height) - object.top;
        if (object.width > 0 && object.height > 0) objects.push_back(object);
    }
    return true;
}

CHECK_CUSTOM_PARSE_FUNC_PROTOTYPE(NvDsInferParseTrtx);
