// Makes TensorRT's calls on everything.py's plugin, with no TensorRT or GPU, and prints what reaches the driver.
// With -DDRIVER it is the stand-in for libcuda.so.1 that does the printing.

#include <cuda.h>

#include <cstdio>

#ifdef DRIVER
#include <cstring>
#include <initializer_list>

extern "C" {
#define DONE return CUDA_SUCCESS
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { DONE; }
CUresult cuDriverGetVersion(int* version) { *version = 12030; DONE; }
CUresult cuCtxGetCurrent(CUcontext* context) { *context = CUcontext(1); DONE; }
CUresult cuCtxPushCurrent(CUcontext) { DONE; }
CUresult cuCtxPopCurrent(CUcontext*) { DONE; }
CUresult cuStreamCreate(CUstream*, unsigned) { DONE; }
CUresult cuStreamSynchronize(CUstream) { DONE; }
CUresult cuStreamDestroy(CUstream) { DONE; }
CUresult cuMemAlloc(CUdeviceptr* pointer, size_t) { *pointer = 1000; DONE; }
CUresult cuMemFree(CUdeviceptr) { puts("free"); DONE; }
CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void* data, size_t size, CUstream) {
    printf("upload %zu ending %g\n", size, static_cast<const float*>(data)[size / 4 - 1]);
    DONE;
}
CUresult cuModuleLoadData(CUmodule*, const void* image) { printf("load %.5s\n", static_cast<const char*>(image)); DONE; }
CUresult cuModuleUnload(CUmodule) { puts("unload"); DONE; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) { *function = nullptr; DONE; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int value) { printf("allow %d\n", value); DONE; }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
    *value = which == CU_FUNC_ATTRIBUTE_BINARY_VERSION ? 90 : 49152;
    DONE;
}
CUresult cuLaunchKernel(CUfunction compiled_in, unsigned x, unsigned y, unsigned, unsigned block, unsigned, unsigned,
                        unsigned shared, CUstream, void** parameters, void**) {
    struct { long weights; struct { long data; int height, width; } tensors[20]; } call;
    printf("launch %u %u %u %u", x, y, block, shared);
    memcpy(&call, *parameters, sizeof call);
    if (!compiled_in) {
        printf(" weights %ld", call.weights);
        for (int i : {0, 16, 18}) printf(" %ld:%dx%d", call.tensors[i].data, call.tensors[i].height, call.tensors[i].width);
    }
    puts("");
    DONE;
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** parameters, void**) {
    if (c->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION && c->numAttrs == 1) printf("dependent ");
    return cuLaunchKernel(function, c->gridDimX, c->gridDimY, 1, c->blockDimX, 1, 1, c->sharedMemBytes, c->hStream, parameters, nullptr);
}
}
#else
#include <fstream>
#include <iterator>

#define cudaGetFuncBySymbol(function, symbol) (*(function) = CUfunction(symbol), 0)
#include "plugin.cu"

using namespace trtx_host;

std::string contents(const char* path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

IPluginV2DynamicExt* created(Creator& creator, const char* name) {
    const std::string words = contents(name);
    const PluginField field(name, words.data(), PluginFieldType::kINT32, words.size() / 4);
    const PluginFieldCollection fields{1, &field};
    return static_cast<IPluginV2DynamicExt*>(creator.createPlugin("", &fields));
}

void show_shapes(const Spec& spec, const Tensor* inputs) {
    for (const Output& output : spec.outputs) {
        printf("shape");
        for (const Size& size : output.shape) printf(" %lld", evaluate(size, Numbers{inputs}));
        puts("");
    }
}

int main() {
    Creator creator("1");
    IPluginV2DynamicExt* built = created(creator, "trtx_spec");
    built->configurePlugin(nullptr, 2, nullptr, 3);
    std::string plan(built->getSerializationSize(), 0);
    built->serialize(plan.data());
    printf("cut short: %s\n", creator.deserializePlugin("", plan.data(), plan.size() - 4) ? "taken" : "refused");
    auto* loaded = static_cast<IPluginV2DynamicExt*>(creator.deserializePlugin("", plan.data(), plan.size()));
    IPluginV2DynamicExt* clone = loaded->clone();
    if (loaded->initialize()) return 1;

    const auto half = DataType::kHALF, whole = DataType::kINT32;
    const auto hwc8 = TensorFormat::kHWC8, linear = TensorFormat::kLINEAR;
    const void* sources[] = {(void*)1, (void*)2};
    void* targets[] = {(void*)3, (void*)4, (void*)5};
    for (int batch : {1, 3}) {
        PluginTensorDesc all[] = {{{4, {batch, 5, 3, 7}}, half, hwc8}, {{2, {batch, 4}}, whole, linear},
                                  {{4, {batch, 5, 3, 7}}, half, hwc8}, {{2, {batch, 4}}, whole, linear},
                                  {{3, {batch, 2, 2}}, DataType::kFLOAT, linear}};
        for (int i = 0; i < 5; ++i)
            if (!clone->supportsFormatCombination(i, all, 2, 3)) return 2;
        if (clone->supportsFormatCombination(0, all + 1, 2, 3) || clone->getOutputDataType(1, nullptr, 2) != whole) return 3;
        printf("workspace %zu\n", clone->getWorkspaceSize(all, 2, all + 2, 3));
        if (clone->enqueue(all, all + 2, sources, targets, nullptr, nullptr)) return 4;
        if (batch == 1) {
            loaded->destroy();
            continue;
        }
        const Tensor inputs[] = {describe(all[0], nullptr), describe(all[1], nullptr)};
        const std::string encoded = contents("trtx_spec"), polynomials = contents("trtx_shape");
        const auto* words = reinterpret_cast<const int32_t*>(encoded.data());
        Spec decoded, implied;
        decoded.decode(Words(words, words + encoded.size() / 4));
        implied.imply(0, reinterpret_cast<const int32_t*>(polynomials.data()));
        show_shapes(decoded, inputs);
        show_shapes(implied, inputs);

        IPluginV2DynamicExt* plain = created(creator, "trtx_shape");
        plain->configurePlugin(nullptr, 2, nullptr, 1);
        printf("stored %zu\n", plain->getSerializationSize());
        if (plain->enqueue(all, all + 2, sources, targets, nullptr, nullptr)) return 5;
    }
    clone->destroy();
}
#endif
